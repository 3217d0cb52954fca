// Runs `pgdyno bench` and reads its result file.
#pragma once

#include <nlohmann/json.hpp>

#include "tests/support/postgres.hpp"

namespace pgdyno::test {

struct BenchRun : Output {
  const nlohmann::json& summary() const { return result.at("summary"); }
  double latency(const char* which) const { return summary().at("latency_ms").at(which); }
  Words warnings() const;

  nlohmann::json result;
};

class RunningBench {
 public:
  // With -n and --json.
  explicit RunningBench(const Words& options, const Words& prefix = {});

  Running& process() { return process_; }
  // Returns once the first progress line has appeared.
  void wait_for_progress();
  BenchRun wait();

 private:
  std::string json_ = scratch_path(".json");
  Running process_;
};

// On the shared server, unless the options name another.
BenchRun run_script(std::string_view script, const Words& options = {},
                    const std::string& target = conninfo(postgres().port()));

// The fields of each line of the logs with this prefix, from all threads.
std::vector<Words> read_logs(const std::string& prefix);

}  // namespace pgdyno::test
