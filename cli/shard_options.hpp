// The values of --shard and --start-at.
#pragma once

#include <chrono>

#include "cli/arguments.hpp"

namespace pgdyno::cli {

struct ShardPlace {
  std::size_t index = 0;
  std::size_t count = 1;
  bool from_scheduler = false;
};

// I/N, or "auto" for what the scheduler's environment says.
ShardPlace parse_shard(const Argument& argument);

// Seconds since 1970, or an ISO 8601 date and time.
std::chrono::system_clock::time_point parse_start_time(const Argument& argument);

}  // namespace pgdyno::cli
