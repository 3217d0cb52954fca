#include "net/server.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace pgdyno::net {

Server::Server(protocol::ConnectionSettings settings)
    : settings_(std::move(settings)), resolved_(settings_.hosts.size()) {
  bool tcp = false;
  for (const protocol::Host& host : settings_.hosts) {
    Address::literal(host);  // Throws for a malformed one.
    tcp = tcp || !host.is_socket();
    if (host.name.empty() && settings_.tls.mode == protocol::SslMode::verify_full) {
      throw Error("sslmode=verify-full needs a host name to compare with the certificate",
                  "Give host beside hostaddr.");
    }
  }
  if (tcp && settings_.tls.mode != protocol::SslMode::disable) tls_ = TlsContext::for_client(settings_.tls);
}

void Server::set_password(const std::string& password) {
  for (protocol::Host& host : settings_.hosts) {
    if (host.password.empty()) host.password = password;
  }
}

std::vector<Address> Server::known_addresses(std::size_t host) {
  if (const std::optional<Address> address = Address::literal(settings_.hosts[host])) return {*address};
  const std::lock_guard lock(mutex_);
  return Clock::now() - resolved_[host].when < 1min ? resolved_[host].addresses : std::vector<Address>();
}

void Server::remember_addresses(std::size_t host, std::vector<Address> addresses) {
  const std::lock_guard lock(mutex_);
  resolved_[host] = {std::move(addresses), Clock::now()};
}

}  // namespace pgdyno::net
