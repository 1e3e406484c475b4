// `status`, `report` and `events`.

#include "client/commands/command.h"
#include "common/units.h"

namespace gpulane {
namespace {

void AddFilters(const Flags& flags, std::string& worker, std::string& since) {
  flags.AddText("--worker", "NAME", "Only this worker", worker);
  flags.Add("--since", "TIME", "Only the recent past, as 30s, 5m or 7d",
            [&since](const std::string& text) {
              since = text;
              return ParsePositiveTimeNs(text).status();
            });
}

}  // namespace

void AddQueries(const Flags& gpuctl, std::vector<Command>& commands) {
  commands.push_back({gpuctl.Command("status", "Show each device, and each worker's grant"),
                      [](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.GetStatus());
                      }});

  const Flags report = gpuctl.Command("report", "Show queueing delay and latency, per worker",
                                      "  gpuctl report --worker camera --since 5m --format csv");
  const auto request = std::make_shared<v1::GetReportRequest>();
  AddFilters(report, *request->mutable_worker(), *request->mutable_since());
  commands.push_back({report,
                      [request](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        request->set_timeline(invocation.format == Format::kHtml);
                        return invocation.Show(connection.GetReport(*request));
                      },
                      /*local=*/false, kEveryFormat});

  const Flags events =
      gpuctl.Command("events", "Show what has happened: arrivals, refusals, faults, changes",
                     "  gpuctl events --since 2h --worker train");
  const auto wanted = std::make_shared<v1::GetEventsRequest>();
  AddFilters(events, *wanted->mutable_worker(), *wanted->mutable_since());
  events.Add("--limit", "N", "The latest this many (default 100)",
             [wanted](const std::string& text) -> absl::Status {
               ASSIGN_OR_RETURN(const uint64_t limit, ParseCount(text, 1, 10'000));
               wanted->set_limit(limit);
               return absl::OkStatus();
             });
  commands.push_back({events, [wanted](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.GetEvents(*wanted));
                      }});
}

}  // namespace gpulane
