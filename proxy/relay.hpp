// Copies bytes between a client and the server, unchanged, with backpressure both ways. Each side's end reaches the
// other after everything that was sent before it.
#pragma once

#include <functional>

#include "proxy/context.hpp"

namespace pgdyno::proxy {

// What the handshake leaves to the relay.
struct Link {
  net::SocketPtr client;
  net::SocketPtr server;  // Null if the client was refused, and only has its message to read.
  Place place;
  std::unique_ptr<Observer> observer;  // Null for TLS pass-through and for cancel requests.
  bool opaque = false;
  bool client_ended = false;

  std::string from_client;  // Read during the handshake, and still to be relayed.
  std::string from_server;
};

class Relay {
 public:
  // `on_done` may destroy the relay, and never runs from the constructor.
  Relay(Context& context, Link link, std::function<void()> on_done);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  // Ends the connection if it is between transactions, as the server would at shutdown.
  void end_if_idle();
  // For when descriptors run out: stops waiting for a client to close, if it has been sent everything.
  void give_way();

 private:
  class Side final : public net::Socket::Handler {
   public:
    Side(Relay& relay, net::SocketPtr connected) : socket(std::move(connected)), relay_(relay) {}
    Side(const Side&) = delete;
    Side& operator=(const Side&) = delete;
    ~Side() = default;

    void on_data(Bytes bytes, Time now) override { relay_.forward(*this, bytes, now); }
    void on_end(std::string_view /*reason*/) override { relay_.on_end(*this); }
    void on_drained() override { relay_.on_drained(*this); }

    net::SocketPtr socket;
    bool ended = false;
    bool paused = false;

   private:
    Relay& relay_;
  };

  Side& other(const Side& side) { return &side == &client_ ? server_ : client_; }
  void forward(Side& from, Bytes bytes, Time now);
  void set_paused(Side& side, bool paused);
  void on_end(Side& side);
  void on_drained(Side& side);
  void drop_server();
  void check_done();

  Context& context_;
  std::function<void()> on_done_;
  Place place_;
  std::unique_ptr<Observer> observer_;
  Side client_;
  Side server_;
  std::unique_ptr<net::Timer> deadline_;
  bool opaque_;
};

}  // namespace pgdyno::proxy
