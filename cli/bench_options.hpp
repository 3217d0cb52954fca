// The command line of `pgdyno bench`: all of pgbench's, and ours.
#pragma once

#include "cli/commands.hpp"
#include "protocol/connection_settings.hpp"
#include "workload/loader.hpp"
#include "workload/options.hpp"

namespace pgdyno::cli {

// The release of pgbench whose behaviour is matched, for scripts that read the version.
inline constexpr std::string_view pgbench_version = "18.0";

struct BenchCommand {
  bool initialize = false;
  workload::LoadOptions load;
  workload::Options run;
  protocol::ConnectionOptions connection;
  std::optional<protocol::Host> metrics;
  std::optional<std::string> json;
  bool seed_given = false;
  bool report_per_command = false;
  bool progress_timestamp = false;
  bool debug = false;
  std::string command_line;  // Without any password.
};

// Reads the script files too. Throws Error, or Finished after --help and its kind.
BenchCommand parse_bench(const Invocation& invocation);

}  // namespace pgdyno::cli
