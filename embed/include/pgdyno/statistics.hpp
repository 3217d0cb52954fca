// What an embedded proxy or workload has measured. Later releases may add members.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#define PGDYNO_EXPORT __attribute__((visibility("default")))

namespace pgdyno {

// Is given each of pgdyno's messages as a line, from any of its threads but one at a time. It must not throw.
using MessageHandler = std::function<void(std::string_view line)>;

// All are 0 if nothing was timed.
struct Latency {
  std::chrono::nanoseconds mean{};
  std::chrono::nanoseconds p50{};
  std::chrono::nanoseconds p90{};
  std::chrono::nanoseconds p99{};
  std::chrono::nanoseconds max{};
};

struct StatementStatistics {
  std::string id;
  std::string database;
  std::string query;        // Normalised by a proxy; as written by a workload.
  std::uint64_t calls = 0;  // Those that failed too.
  std::uint64_t errors = 0;
  std::uint64_t rows = 0;
  Latency latency;
};

struct PGDYNO_EXPORT Statistics {
  // Of all statements, BEGIN and COMMIT included.
  std::uint64_t calls() const;
  // Of the statements that are this SQL but for constants, parameters, case, spacing and comments.
  std::uint64_t calls(std::string_view sql) const;

  // A proxy counts every transaction, of which `failed` were rolled back. A workload counts the runs of its script
  // that succeeded, and `failed` comes on top.
  std::uint64_t transactions = 0;
  std::uint64_t failed = 0;
  double tps = 0;
  std::chrono::nanoseconds duration{};
  Latency latency;
  std::vector<StatementStatistics> statements;
  std::vector<std::string> warnings;
  // Everything, as the text of a result file. Empty from a proxy that is still running.
  std::string json;
};

}  // namespace pgdyno
