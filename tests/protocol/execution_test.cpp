#include "protocol/execution.hpp"

#include <gtest/gtest.h>

#include <random>

namespace pgdyno::test {
namespace {

namespace frontend = protocol::frontend;

TEST(Execution, WritesWhatTheThreeWritersWould) {
  std::mt19937 random(1);
  const std::string text(300, 'x');
  for (int round = 0; round < 200; ++round) {
    std::vector<frontend::Parameter> parameters(random() % 5);
    for (frontend::Parameter& parameter : parameters) {
      if (random() % 4 != 0) parameter = std::string_view(text).substr(random() % 301);
    }
    const char* name = round % 2 == 0 ? "" : "P_12";
    std::string expected = "before";
    frontend::bind(expected, "", name, parameters);
    const std::size_t bind_size = expected.size() - 6;
    frontend::describe(expected, frontend::Target::portal, "");
    frontend::execute(expected, "");
    std::string out = "before";
    EXPECT_EQ(protocol::Execution(name, parameters.size()).write(out, parameters), bind_size);
    ASSERT_EQ(out, expected);
  }
}

}  // namespace
}  // namespace pgdyno::test
