find_package(GTest REQUIRED CONFIG)

add_subdirectory(fuzz)

# Optimising the tests would only slow the build.
add_compile_options(-O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC pgdyno_cli GTest::gmock GTest::gtest_main OpenSSL::SSL nlohmann_json::nlohmann_json)

function(pgdyno_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support)
  add_dependencies(${name} pgdyno)
endfunction()

# The tests find their samples through this link, so that no path is compiled in.
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/test-sources SYMBOLIC)

pgdyno_test_program(unit_tests base/*.cpp protocol/*.cpp metrics/*.cpp workload/*.cpp proxy/*.cpp capture/*.cpp
                    study/*.cpp)
add_test(NAME unit COMMAND unit_tests)

pgdyno_test_program(system_tests net/*.cpp system/*.cpp)
# What does not depend on the socket back end runs once.
pgdyno_test_program(tool_tests tools/*.cpp)
target_link_libraries(tool_tests PRIVATE pgdyno::pgdyno)
add_test(NAME tools COMMAND tool_tests)

if(NOT PGDYNO_SANITIZE)
  pgdyno_test_program(package_tests package/*.cpp)
  add_dependencies(package_tests installable)
  add_test(NAME package COMMAND package_tests)
  # The package's test builds it properly; this is for the compiler's warnings and the linter.
  add_library(embed_example OBJECT ../examples/embed/statement_count_test.cpp)
  target_link_libraries(embed_example PRIVATE pgdyno::pgdyno GTest::gtest)
endif()

# It replaces malloc, as the sanitizers do.
if(NOT PGDYNO_SANITIZE)
  pgdyno_test_program(steady_state_tests steady_state/*.cpp)
endif()

# Kernels before 6.12 give each read a buffer of its own.
add_test(NAME separate_buffers COMMAND system_tests --gtest_filter=Socket.*:Loop.*)
set_tests_properties(separate_buffers PROPERTIES ENVIRONMENT "PGDYNO_TEST_IO=uring;PGDYNO_TEST_SEPARATE_BUFFERS=1")

foreach(io asio uring)
  foreach(suite system steady_state)
    if(TARGET ${suite}_tests)
      add_test(NAME ${suite}_${io} COMMAND ${suite}_tests)
      set_tests_properties(${suite}_${io} PROPERTIES ENVIRONMENT PGDYNO_TEST_IO=${io} TIMEOUT 1500)
    endif()
  endforeach()
endforeach()
