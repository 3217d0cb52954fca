// A server to connect to: its settings, and what all connections to it share. Thread-safe.
#pragma once

#include <mutex>
#include <optional>

#include "net/address.hpp"
#include "net/tls_context.hpp"
#include "protocol/scram.hpp"

namespace pgdyno::net {

class Server {
 public:
  // Loads the certificates that the settings name, so that a bad file is reported before any connection.
  explicit Server(protocol::ConnectionSettings settings);

  const protocol::ConnectionSettings& settings() const { return settings_; }
  // Null under sslmode=disable, or if every host is a Unix socket.
  const TlsContext* tls() const { return tls_ ? &*tls_ : nullptr; }
  protocol::ScramKeyCache& scram_keys() { return scram_keys_; }

  // For a password that the user typed. Only while no connection is under way.
  void set_password(const std::string& password);

  // A name is resolved once, and again after a connection to it fails or a minute has passed.
  std::vector<Address> known_addresses(std::size_t host);
  void remember_addresses(std::size_t host, std::vector<Address> addresses);
  void forget_addresses(std::size_t host) { remember_addresses(host, {}); }

 private:
  struct Resolved {
    std::vector<Address> addresses;
    Time when;
  };

  protocol::ConnectionSettings settings_;
  std::optional<TlsContext> tls_;
  protocol::ScramKeyCache scram_keys_;
  std::mutex mutex_;
  std::vector<Resolved> resolved_;
};

}  // namespace pgdyno::net
