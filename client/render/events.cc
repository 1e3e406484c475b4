#include "client/render/csv_row.h"
#include "client/render/render.h"
#include "common/base/text.h"

namespace gpulane {

std::string ToText(const v1::Events& events) {
  if (events.events().empty()) return "No such event is stored.\n";
  Table table({{"TIME (UTC)"}, {"KIND"}, {"WHAT"}});
  for (const v1::Event& event : events.events()) {
    std::string time = event.time().substr(0, std::string_view("2026-01-01T00:00:00").size());
    std::ranges::replace(time, 'T', ' ');
    table.AddRow({time, Fold(v1::Event::Kind_Name(event.kind())), event.text()});
  }
  return (events.more() ? "Earlier ones are left out; see --limit.\n" : "") + table.ToText();
}

std::string ToCsv(const v1::Events& events) {
  return CsvOf(events.events(), [](const v1::Event& event) {
    return CsvRow()
        .Add("time", event.time())
        .Add("kind", v1::Event::Kind_Name(event.kind()))
        .Add("device", event.device())
        .Add("worker", event.worker())
        .Add("text", event.text());
  });
}

}  // namespace gpulane
