#include "net/tls_socket.hpp"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <array>
#include <utility>

#include "base/error.hpp"

namespace pgdyno::net {
namespace {

bool is_ip_address(const std::string& host) {
  in6_addr address{};
  return ::inet_pton(AF_INET, host.c_str(), &address) == 1 || ::inet_pton(AF_INET6, host.c_str(), &address) == 1;
}

bool lists_ip_address(const X509* certificate) {
  const std::unique_ptr<GENERAL_NAMES, decltype(&GENERAL_NAMES_free)> names(
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(certificate, NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free);
  for (int i = 0; i < sk_GENERAL_NAME_num(names.get()); ++i) {
    if (sk_GENERAL_NAME_value(names.get(), i)->type == GEN_IPADD) return true;
  }
  return false;
}

// The queue is the thread's, and SSL_get_error() would blame this connection for what another one left in it.
void forget_errors() {
  if (ERR_peek_error() != 0) ERR_clear_error();
}

}  // namespace

// Lets OpenSSL read the bytes that have just arrived, and write straight to the transport.
struct TlsSocket::Bio {
  static TlsSocket& owner(BIO* bio) { return *static_cast<TlsSocket*>(BIO_get_data(bio)); }

  static int read(BIO* bio, char* data, std::size_t size, std::size_t* count) {
    Bytes& input = owner(bio).input_;
    *count = input.copy(data, size);
    input.remove_prefix(*count);
    BIO_clear_retry_flags(bio);
    if (*count == 0) BIO_set_retry_read(bio);
    return *count > 0 ? 1 : 0;
  }

  static int write(BIO* bio, const char* data, std::size_t size, std::size_t* count) {
    owner(bio).transport_->send({data, size});
    *count = size;
    return 1;
  }

  static BIO* make(TlsSocket& socket) {
    static BIO_METHOD* const method = [] {
      BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "pgdyno socket");
      BIO_meth_set_read_ex(made, read);
      BIO_meth_set_write_ex(made, write);
      BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long { return command == BIO_CTRL_FLUSH ? 1 : 0; });
      return made;
    }();
    BIO* bio = BIO_new(method);
    if (bio == nullptr) throw std::bad_alloc();
    BIO_set_data(bio, &socket);
    BIO_set_init(bio, 1);
    return bio;
  }
};

void TlsSocket::Free::operator()(ssl_st* ssl) const { SSL_free(ssl); }

TlsSocket::TlsSocket(SocketPtr transport, const TlsContext& context, Handler& handler)
    : Socket(handler), transport_(std::move(transport)), ssl_(SSL_new(context.get())) {
  if (!ssl_) throw std::bad_alloc();
  BIO* bio = Bio::make(*this);
  SSL_set_bio(ssl_.get(), bio, bio);
  transport_->set_handler(*this);
}

TlsSocket::Ptr TlsSocket::connect(SocketPtr transport, const TlsContext& context, const std::string& server_name,
                                  Handler& handler) {
  Ptr socket(new TlsSocket(std::move(transport), context, handler));
  SSL* ssl = socket->ssl_.get();
  SSL_set_connect_state(ssl);
  if (!server_name.empty() && !is_ip_address(server_name)) SSL_set_tlsext_host_name(ssl, server_name.c_str());
  SSL_set_alpn_protos(ssl, reinterpret_cast<const unsigned char*>(alpn_protocols.data()), alpn_protocols.size());
  const auto on_request = [](SSL* asked, void* self) {
    static_cast<TlsSocket*>(self)->certificate_requested_ = SSL_get_certificate(asked) != nullptr;
    return 1;
  };
  SSL_set_cert_cb(ssl, on_request, socket.get());
  ERR_clear_error();
  if (const int result = SSL_do_handshake(ssl); SSL_get_error(ssl, result) != SSL_ERROR_WANT_READ) {
    throw Error("cannot start TLS: " + take_tls_error(),
                "Check ssl_min_protocol_version and ssl_max_protocol_version.");
  }
  return socket;
}

TlsSocket::Ptr TlsSocket::accept(SocketPtr transport, const TlsContext& context, Handler& handler) {
  Ptr socket(new TlsSocket(std::move(transport), context, handler));
  SSL_set_accept_state(socket->ssl_.get());
  return socket;
}

void TlsSocket::on_data(Bytes bytes, Time now) {
  if (ended_) return;
  input_ = bytes;
  in_callback_ = true;
  if (!secured_) handshake();
  if (secured_) read(now);
  in_callback_ = false;
  if (handler() == nullptr) delete this;
}

void TlsSocket::handshake() {
  forget_errors();
  const int result = SSL_do_handshake(ssl_.get());
  secured_ = result == 1;
  if (secured_) return handler()->on_secured();
  check(result);
}

void TlsSocket::read(Time now) {
  // Records that arrived in one read reach the handler in one call, as far as they fit.
  std::array<char, 65536>
      plain;  // NOLINT(cppcoreguidelines-pro-type-member-init): clearing it would cost a microsecond.
  for (int result = 1; result == 1 && handler() != nullptr;) {
    std::size_t size = 0;
    forget_errors();
    while (result == 1 && size < plain.size() && (!input_.empty() || SSL_pending(ssl_.get()) > 0)) {
      std::size_t count = 0;
      result = SSL_read_ex(ssl_.get(), &plain[size], plain.size() - size, &count);
      size += count;
    }
    // Asked before the handler runs, since that may use OpenSSL too.
    const int status = SSL_get_error(ssl_.get(), result);
    const bool ends = status != SSL_ERROR_NONE && status != SSL_ERROR_WANT_READ;
    failed_ = ends && status != SSL_ERROR_ZERO_RETURN;
    const std::string reason = failed_ ? "TLS: " + take_tls_error() : "";
    if (size > 0) handler()->on_data({plain.data(), size}, now);
    if (ends) return on_end(reason);
    if (size < plain.size()) return;
  }
}

void TlsSocket::check(int result) {
  if (SSL_get_error(ssl_.get(), result) == SSL_ERROR_WANT_READ) return;
  failed_ = true;
  std::string reason = "TLS: " + take_tls_error();
  if (const long verdict = SSL_get_verify_result(ssl_.get());
      verdict != X509_V_OK && SSL_get_verify_mode(ssl_.get()) != SSL_VERIFY_NONE) {
    reason.append(": ").append(X509_verify_cert_error_string(verdict));
  }
  on_end(reason);
}

void TlsSocket::on_end(std::string_view reason) {
  if (std::exchange(ended_, true) || handler() == nullptr) return;
  handler()->on_end(reason.empty() && !secured_ ? "the connection closed during the TLS handshake" : reason);
}

void TlsSocket::send(Bytes bytes) {
  if (bytes.empty() || failed_ || shut_down_) return;
  std::size_t count = 0;
  if (SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &count) == 1) return;
  ERR_clear_error();
  failed_ = true;
  transport_->shutdown();
}

void TlsSocket::shutdown() {
  notify_close();
  transport_->shutdown();
}

void TlsSocket::notify_close() {
  if (std::exchange(shut_down_, true) || !secured_ || failed_) return;
  SSL_shutdown(ssl_.get());
  ERR_clear_error();
}

void TlsSocket::close() {
  notify_close();
  forget_handler();
  if (!in_callback_) delete this;
}

bool TlsSocket::negotiated_postgresql() const {
  const unsigned char* name = nullptr;
  unsigned size = 0;
  SSL_get0_alpn_selected(ssl_.get(), &name, &size);
  return Bytes(reinterpret_cast<const char*>(name), size) == alpn_protocols.substr(1);
}

// libpq's rules: an address may also match a DNS name, or the common name if the certificate lists no address.
bool TlsSocket::peer_is(const std::string& host) const {
  X509* certificate = SSL_get0_peer_certificate(ssl_.get());
  if (certificate == nullptr || host.starts_with('.')) return false;
  unsigned flags = X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS;
  if (is_ip_address(host)) {
    if (X509_check_ip_asc(certificate, host.c_str(), 0) == 1) return true;
    flags = X509_CHECK_FLAG_NO_WILDCARDS | (lists_ip_address(certificate) ? X509_CHECK_FLAG_NEVER_CHECK_SUBJECT
                                                                          : X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT);
  }
  return X509_check_host(certificate, host.data(), host.size(), flags, nullptr) == 1;
}

std::string TlsSocket::server_certificate_hash() const {
  X509* certificate =
      SSL_is_server(ssl_.get()) != 0 ? SSL_get_certificate(ssl_.get()) : SSL_get0_peer_certificate(ssl_.get());
  int algorithm = NID_undef;
  if (certificate == nullptr || X509_get_signature_info(certificate, &algorithm, nullptr, nullptr, nullptr) != 1)
    return {};
  // RFC 5929 replaces the two weak digests.
  const EVP_MD* digest = algorithm == NID_md5 || algorithm == NID_sha1 ? EVP_sha256() : EVP_get_digestbynid(algorithm);
  std::array<unsigned char, EVP_MAX_MD_SIZE> hash{};
  unsigned size = 0;
  if (digest == nullptr || X509_digest(certificate, digest, hash.data(), &size) != 1) return {};
  return {hash.begin(), hash.begin() + size};
}

}  // namespace pgdyno::net
