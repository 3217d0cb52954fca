// Runs `pgdyno study`, and reads what it leaves.
#pragma once

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "tests/support/postgres.hpp"

namespace pgdyno::test {

struct StudyRun {
  Words command(const Words& arguments) const { return Words{pgdyno_path(), "study", "--out", out} + arguments; }
  Output operator()(const Words& arguments, const Words& environment = {}) const {
    return run(command(arguments), environment);
  }
  nlohmann::json record() const { return nlohmann::json::parse(read_file(out / "study.json")); }

  std::size_t count(const char* state) const {
    const nlohmann::json runs =
        std::filesystem::exists(out / "study.json") ? record()["runs"] : nlohmann::json::array();
    return std::ranges::count_if(runs, [state](const nlohmann::json& run) { return run["state"] == state; });
  }

  Words warnings() const {
    Words codes;
    const nlohmann::json all = record()["warnings"];
    for (const nlohmann::json& warning : all) codes.push_back(warning["code"]);
    return codes;
  }

  std::filesystem::path out = scratch_path();
};

inline std::string test_bindir() { return std::filesystem::path(postgres_program("initdb")).parent_path(); }

inline Words target(const std::string& name, const std::string& server) { return {"--target", name + "=" + server}; }

}  // namespace pgdyno::test
