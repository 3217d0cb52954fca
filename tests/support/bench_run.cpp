#include "tests/support/bench_run.hpp"

#include <set>

#include "base/text.hpp"

namespace pgdyno::test {

Words BenchRun::warnings() const {
  Words codes;
  for (const nlohmann::json& warning : result.at("warnings")) codes.push_back(warning.at("code"));
  return codes;
}

RunningBench::RunningBench(const Words& options, const Words& prefix)
    : process_(prefix + bench() + Words{"-n", "--json", json_} + options) {}

void RunningBench::wait_for_progress() {
  if (!eventually([this] { return process_.err().find("progress:") != std::string::npos; }))
    throw Error("no progress: " + process_.err());
}

BenchRun RunningBench::wait() {
  const Output output = process_.wait();
  return {output, std::filesystem::exists(json_) ? nlohmann::json::parse(read_file(json_)) : nlohmann::json()};
}

BenchRun run_script(std::string_view script, const Words& options, const std::string& target) {
  return RunningBench(Words{"-f", scratch_file(script), target} + options).wait();
}

std::vector<Words> read_logs(const std::string& prefix) {
  std::set<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(std::filesystem::path(prefix).parent_path())) {
    if (entry.path().string().starts_with(prefix + ".")) paths.insert(entry.path());
  }
  std::vector<Words> lines;
  for (const std::string& path : paths) {
    const std::string text = read_file(path);
    if (!text.empty() && !text.ends_with('\n')) throw Error(path + " ends in the middle of a line");
    for (const std::string_view line : split(text, '\n')) {
      const std::vector<std::string_view> fields = split(line, ' ');
      if (!line.empty()) lines.emplace_back(fields.begin(), fields.end());
    }
  }
  return lines;
}

}  // namespace pgdyno::test
