cmake_minimum_required(VERSION 3.25)
project(statement_count LANGUAGES CXX)

find_package(pgdyno REQUIRED)
find_package(GTest REQUIRED)

add_executable(statement_count_test statement_count_test.cpp)
target_link_libraries(statement_count_test PRIVATE pgdyno::pgdyno GTest::gtest_main)

enable_testing()
add_test(NAME statement_count COMMAND statement_count_test)
