// Keeps an output from overwriting an input.
#pragma once

#include <filesystem>
#include <string>

namespace pgdyno::cli {

// Whether two paths lead to one place, be there a file yet or not.
inline bool same_file(const std::string& first, const std::string& second) {
  const auto place = [](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  };
  return !place(first).empty() && place(first) == place(second);
}

}  // namespace pgdyno::cli
