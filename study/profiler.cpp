#include "study/profiler.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "base/text_file.hpp"

namespace pgdyno::study {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kept_functions = 100;

Launch record(const fs::path& data, const fs::path& log, const Words& what) {
  // An odd rate keeps out of step with timers. The cache of build ids would copy the server into the home folder.
  Words arguments{"perf", "record", "--freq=499", "--no-buildid-cache", "--no-buildid", "--no-bpf-event", "-o", data};
  arguments.insert(arguments.end(), what.begin(), what.end());
  return {.arguments = std::move(arguments), .output = log, .errors = log, .stop_signal = SIGINT};
}

}  // namespace

std::optional<std::string> Profiler::obstacle(const Surroundings& around) {
  if (find_program("perf").empty()) return "perf is not installed";
  const fs::path log = around.workspace.scratch("perf.log");
  if (Process(record(around.workspace.scratch("perf.data"), log, {"--", "true"})).finish(around.loop) == 0)
    return std::nullopt;
  std::string reason = read_text_file(log, "log");
  std::ranges::replace(reason, '\n', ' ');
  return "perf cannot record: " + printable(trim(reason), 160);
}

Profiler::Profiler(const Surroundings& around, pid_t postmaster, Duration delay)
    : around_(around),
      data_(around.workspace.scratch("perf.data")),
      log_(around.workspace.scratch("perf.log")),
      process_(record(
          data_, log_,
          {"-p", std::to_string(postmaster), fmt::format("--delay={}", std::max<std::int64_t>(delay / 1ms, 1))})) {
  // It writes once it has attached. A backend that began before that would be missed.
  std::error_code error;
  for (const Time deadline = Clock::now() + 30s; !process_.wait() && Clock::now() < deadline;) {
    if (fs::file_size(data_, error) > 0 && !error) break;
    around.loop.run_for(5ms, [] { return false; });
  }
}

void Profiler::finish(Observation& seen) {
  process_.stop();
  const fs::path report = around_.workspace.scratch("perf.txt");
  Process reader({.arguments = {"perf", "report", "-i", data_, "--stdio", "--quiet", "--show-nr-samples",
                                "--no-children", "--sort=dso,symbol", "--field-separator=\t", "--percent-limit=0"},
                  .environment = {"DEBUGINFOD_URLS=", "PERF_CONFIG=/dev/null"},
                  .output = report,
                  .errors = log_});
  if (reader.finish(around_.loop) != 0) throw Error(tail_of(log_));
  read_profile(read_text_file(report, "profile"), seen);
  if (seen.profile_samples == 0) throw Error("perf took no samples");
}

void read_profile(std::string_view report, Observation& seen) {
  std::map<std::string, std::uint64_t> all;
  for (const std::string_view line : split(report, '\n')) {
    const std::vector<std::string_view> fields = split(line, '\t');
    const std::optional<std::int64_t> samples = fields.size() >= 4 ? parse_integer(fields[1]) : std::nullopt;
    const std::string_view marked = samples ? trim(fields[3]) : "";
    if (marked.size() < 5) continue;
    const std::string_view symbol = marked.substr(4);
    const std::string_view object = marked.starts_with("[k]") ? "kernel" : trim(fields[2]);
    all[symbol.starts_with("0x") || is_digit(symbol[0]) ? fmt::format("(no symbol) [{}]", object)
        : object == "postgres"                          ? std::string(symbol)
                                                        : fmt::format("{} [{}]", symbol, object)] += *samples;
    seen.profile_samples += *samples;
  }
  std::vector<std::pair<std::string, std::uint64_t>> top(all.begin(), all.end());
  std::ranges::stable_sort(top, std::greater(), &std::pair<std::string, std::uint64_t>::second);
  top.resize(std::min(top.size(), kept_functions));
  seen.functions = {top.begin(), top.end()};
}

}  // namespace pgdyno::study
