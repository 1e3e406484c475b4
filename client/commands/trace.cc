#include "client/render/trace.h"
#include "client/commands/command.h"
#include "client/result_file.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace gpulane {

void AddTrace(const Flags& gpuctl, std::vector<Command>& commands) {
  struct Options {
    std::string duration = "2s";
    std::string output = "gpulane-trace.json";
  };
  const Flags flags =
      gpuctl.Command("trace", "Record every job and gate hold, as a file for Perfetto",
                     "  gpuctl trace --duration 500ms --output spike.json");
  const auto options = std::make_shared<Options>();
  flags.Add("--duration", "TIME", "How long to record, up to 1m (default 2s)",
            [options](const std::string& text) {
              options->duration = text;
              return ParsePositiveTimeNs(text).status();
            });
  flags.AddText("--output", "FILE", "Where to write it, or - (default gpulane-trace.json)",
                options->output);
  const auto run = [options](const Invocation& invocation) -> absl::Status {
    const bool piped = options->output == "-";
    if (!piped) RETURN_IF_ERROR(CheckWritable(options->output));
    ASSIGN_OR_RETURN(const Connection connection, invocation.Connect());
    ASSIGN_OR_RETURN(const v1::Trace trace, connection.GetTrace(options->duration));
    if (trace.workers().empty())
      return Failed("no worker ran in that time, so there is nothing to write; start one first");
    RETURN_IF_ERROR(piped ? Print(ToTraceEvents(trace))
                          : WriteResult(options->output, ToTraceEvents(trace)));
    std::fputs(TraceSummary(trace).c_str(), stderr);
    if (!piped) std::fputs(fmt::format("Open {} in Perfetto.\n", options->output).c_str(), stderr);
    return absl::OkStatus();
  };
  commands.push_back({flags, run, /*local=*/false, {Format::kTable, Format::kJson}});
}

}  // namespace gpulane
