// Sockets on io_uring: one standing receive for each, and all the sends of a turn in one system call.
#pragma once

#include "net/backend.hpp"
#include "net/ring.hpp"

namespace pgdyno::net {

class UringSocket;

class UringSockets {
 public:
  explicit UringSockets(Ring& ring) : ring_(ring) {}

  SocketPtr adopt(Descriptor socket, Socket::Handler& handler);
  // Queues the requests that the sockets have come to need since the last call.
  void flush();
  // Closed sockets count until the kernel has let go of them.
  std::size_t size() const { return size_; }

 private:
  friend class UringSocket;

  Ring& ring_;
  BufferPool pool_;
  std::vector<UringSocket*> to_flush_;
  std::size_t size_ = 0;
};

}  // namespace pgdyno::net
