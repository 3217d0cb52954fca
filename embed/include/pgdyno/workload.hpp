// Runs a script in pgbench's language from within the calling process.
#pragma once

#include <pgdyno/statistics.hpp>

#include <map>
#include <optional>

namespace pgdyno {

struct Workload {
  enum class Mode { simple, extended, prepared };

  // A connection string, a URI or a database's name. PG* variables and the password file fill in the rest.
  std::string connection;
  std::string script;  // Its text.
  std::map<std::string, std::string> variables;
  Mode mode = Mode::simple;
  unsigned clients = 1;
  unsigned threads = 1;
  std::uint64_t transactions = 10;  // For each client, unless there is a duration.
  std::chrono::milliseconds duration{};
  std::chrono::milliseconds warmup{};
  double rate = 0;  // Transactions a second; 0 is as fast as it goes.
  std::optional<std::uint64_t> seed;
  MessageHandler on_message;  // Without one, it is silent.
};

// Returns when the run has ended. Throws std::runtime_error if it cannot start, or if a client aborts.
PGDYNO_EXPORT Statistics run(const Workload& workload);

}  // namespace pgdyno
