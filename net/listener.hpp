// Accepts connections on every address of a host, or on a Unix socket.
#pragma once

#include <functional>
#include <list>

#include "net/address.hpp"
#include "net/loop.hpp"

namespace pgdyno::net {

// Listening sockets, before any loop accepts on them. A Unix socket's file is removed with it.
class ListeningSockets {
 public:
  struct Entry {
    Descriptor socket;
    Address address;
  };

  // `option` names the flag that chose the address, for messages.
  ListeningSockets(const protocol::Host& host, std::string_view option);
  ListeningSockets(const ListeningSockets&) = delete;
  ListeningSockets& operator=(const ListeningSockets&) = delete;
  ~ListeningSockets();

  const std::vector<Entry>& entries() const { return entries_; }
  const Address& address() const { return entries_[0].address; }

 private:
  std::vector<Entry> entries_;
};

class Listener {
 public:
  using OnAccept = std::function<void(Descriptor socket, const Address& peer)>;

  Listener(Loop& loop, const ListeningSockets& sockets, OnAccept on_accept);

  // While paused, new connections wait in the kernel's backlog.
  void set_paused(bool paused);

 private:
  void accept(int listening);

  OnAccept on_accept_;
  std::list<Watch> watches_;
  Timer retry_;
  bool paused_ = false;
};

}  // namespace pgdyno::net
