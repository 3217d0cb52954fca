add_executable(benchmark EXCLUDE_FROM_ALL main.cpp generator.cpp proxy.cpp instant_server.cpp trial.cpp)
target_link_libraries(benchmark PRIVATE test_support)
add_dependencies(benchmark pgdyno)
