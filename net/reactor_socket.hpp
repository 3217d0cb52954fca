// Sockets on a reactor: wait until readable, read into the thread's one buffer, and write directly.
#pragma once

#include "net/backend.hpp"

namespace pgdyno::net {

struct ReactorBuffers {
  // One read a turn, so that a fast peer cannot starve the others.
  std::string read = std::string(std::size_t{128} << 10U, '\0');
  BufferPool pool;
};

SocketPtr make_reactor_socket(Loop& loop, ReactorBuffers& buffers, Descriptor socket, Socket::Handler& handler);

}  // namespace pgdyno::net
