// Sums of a statement's errors.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace pgdyno::metrics {

inline std::uint64_t total_errors(const std::map<std::string, std::uint64_t>& by_sqlstate) {
  std::uint64_t total = 0;
  for (const auto& [sqlstate, count] : by_sqlstate) total += count;
  return total;
}

}  // namespace pgdyno::metrics
