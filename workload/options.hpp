// Everything that can be set about a run of the generator.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "net/loop.hpp"

namespace pgdyno::workload {

enum class QueryMode { simple, extended, prepared };
inline constexpr std::array<std::string_view, 3> query_mode_names{"simple", "extended", "prepared"};

inline constexpr std::int64_t max_clients = 1000000;
inline constexpr std::size_t max_scripts = 1000;

struct ScriptSource {
  std::string name;
  std::string text;
  std::int64_t weight = 1;
  bool builtin = false;
};

struct LogOptions {
  std::string prefix = "pgbench_log";
  double sampling_rate = 0;  // 0 is every transaction.
  Duration aggregate_interval{};
};

struct Options {
  std::vector<ScriptSource> scripts;
  std::optional<ScriptSource> connect_script;
  std::vector<std::pair<std::string, std::string>> definitions;
  QueryMode mode = QueryMode::simple;
  std::uint64_t seed = 0;
  std::optional<std::int64_t> scale;

  std::size_t clients = 1;
  std::size_t idle_clients = 0;
  std::size_t threads = 1;  // As -j counts them. No more real threads run than there are cores.
  net::Io io = net::Io::automatic;

  // One of these two is 0.
  std::uint64_t transactions = 10;
  Duration duration{};
  Duration warmup{};
  double rate = 0;
  Duration latency_limit{};
  std::uint32_t max_tries = 1;  // 0 is no limit.

  bool connect_each_transaction = false;
  bool reconnect = false;
  bool continue_on_error = false;
  bool exit_on_abort = false;
  bool vacuum = true;
  bool vacuum_all = false;

  bool time_meta_commands = false;
  bool failures_detailed = false;
  bool verbose_errors = false;
  Duration progress{};
  std::optional<LogOptions> log;
};

}  // namespace pgdyno::workload
