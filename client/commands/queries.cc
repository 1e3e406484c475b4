// `status` and `report`.

#include "client/commands/command.h"
#include "common/units.h"

namespace gpulane {

void AddQueries(const Flags& gpuctl, std::vector<Command>& commands) {
  commands.push_back({gpuctl.Command("status", "Show each device, and each worker's grant"),
                      [](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.GetStatus());
                      }});

  const Flags report = gpuctl.Command("report", "Show queueing delay and latency, per worker",
                                      "  gpuctl report --worker camera --since 5m --format csv");
  const auto request = std::make_shared<v1::GetReportRequest>();
  report.AddText("--worker", "NAME", "Only this worker", *request->mutable_worker());
  report.Add("--since", "TIME", "Only the recent past, as 30s or 5m",
             [request](const std::string& text) {
               request->set_since(text);
               return ParsePositiveTimeNs(text).status();
             });
  commands.push_back({report, [request](const Invocation& invocation) -> absl::Status {
                        ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
                        return invocation.Show(connection.GetReport(*request));
                      }});
}

}  // namespace gpulane
