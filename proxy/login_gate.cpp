#include "proxy/login_gate.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "protocol/backend.hpp"
#include "protocol/scram.hpp"

namespace pgdyno::proxy {

using protocol::Authentication;
using protocol::Direction;

void LoginGate::from_client(Bytes bytes, Output& out) {
  if (refusal_) return;
  if (held_.size() + bytes.size() > max_held) {
    refusal_ = {metrics::Event::refused_held_bytes, "08P01",
                fmt::format("the client sent more than {} KiB before its login was approved", max_held >> 10U),
                "Wait for ReadyForQuery before sending that much."};
    return;
  }
  held_.append(bytes);
  release_answer(out);
}

Bytes LoginGate::from_server(Bytes bytes, Output& out) {
  if (refusal_) return {};
  // A postmaster that cannot fork answers in protocol 2, without a length. After an error nothing is approved anyway.
  if (server_refused_ || (framer_.between_messages() && bytes.size() > 1 && bytes[0] == 'E' && bytes[1] != '\0')) {
    server_refused_ = true;
    out.to_client.append(bytes);
    return {};
  }
  out_ = &out;
  const Bytes rest = framer_.feed(bytes, *this);
  if (framer_.broken()) refuse_protocol("the server sent a message with an impossible length during login");
  if (!refusal_) release_answer(out);
  return approved_ ? rest : Bytes();
}

bool LoginGate::on_message(const protocol::Message& message) {
  const bool known = message.type == 'R' || message.type == 'E' || message.type == 'N' || message.type == 'v';
  if (!known || message.length > max_server_message || (message.type == 'R' && message.length < 4)) {
    refuse_protocol("the server's reply to the login is not PostgreSQL's");
    return false;
  }
  shard_.count_message(Direction::backend, message.type, message.wire_size());
  if (message.type == 'R' && !server_refused_) {
    on_authentication(message);
  } else {
    server_refused_ = server_refused_ || message.type == 'E';
    protocol::Writer(out_->to_client, message.type).bytes(message.body);
  }
  return !approved_ && !refusal_;
}

void LoginGate::on_authentication(const protocol::Message& message) {
  protocol::Reader reader(message.body);
  const auto request = static_cast<Authentication>(reader.u32());
  if (request == Authentication::ok && !answered_ && !rules_.passwordless_allowed) {
    refusal_ = passwordless_refusal("the server accepted this login without asking for a password");
    return;
  }
  approved_ = request == Authentication::ok;
  answer_wanted_ = !approved_ && request != Authentication::sasl_final;

  if (request == Authentication::sasl) {
    std::vector<std::string_view> mechanisms = protocol::sasl_mechanisms(reader.rest());
    const bool binding = std::erase(mechanisms, protocol::scram_plus_mechanism) > 0;
    binding_offered_ = binding && rules_.client_has_tls;
    // A client without TLS has no channel to bind, and libpq refuses such an offer. One with TLS gets the offer as it
    // is: removing it there would be the downgrade that binding exists to detect.
    if (binding && !rules_.client_has_tls) return protocol::backend::authentication_sasl(out_->to_client, mechanisms);
  }
  protocol::Writer(out_->to_client, message.type).bytes(message.body);
}

void LoginGate::release_answer(Output& out) {
  if (!answer_wanted_ || held_.empty() || held_[0] == 'X') return;
  if (held_[0] != 'p') {
    return refuse_protocol(fmt::format("expected a password message, but the client sent one of type \"{}\"",
                                       printable(Bytes(held_).substr(0, 1))));
  }
  if (held_.size() < protocol::header_size) return;
  const std::size_t size = std::size_t{protocol::load_u32(&held_[1])} + 1;
  if (size < protocol::header_size || size > max_held)
    return refuse_protocol("a password message has an impossible length");
  if (held_.size() < size) return;
  shard_.count_message(Direction::frontend, 'p', size);
  out.to_server.append(held_, 0, size);
  held_.erase(0, size);
  answer_wanted_ = false;
  answered_ = true;
}

void LoginGate::refuse_protocol(std::string message) {
  refusal_ = {metrics::Event::refused_protocol, "08P01", std::move(message), ""};
}

}  // namespace pgdyno::proxy
