// A small HTTP server on a thread of its own, and a blocking GET, both on Boost.Beast.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "net/listener.hpp"

namespace pgdyno::net {

struct HttpRequest {
  std::string path;  // Without the query.
  bool from_prometheus = false;
};

struct HttpResponse {
  unsigned status = 200;
  std::string content_type = "text/plain; charset=utf-8";
  std::string body;
  std::function<void()> on_sent;
};

class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  // Answers GET and HEAD. A connection beyond `max_connections` closes the one that was active longest ago, so clients
  // that are slow or silent cannot keep others out. `each_second` runs on the handler's thread.
  HttpServer(const protocol::Host& host, std::string_view option, std::size_t max_connections, Handler handler,
             std::function<void()> each_second = {});
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  const Address& address() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Throws Error if there is no whole answer within the time.
HttpResponse http_get(const protocol::Host& host, const std::string& target, Duration timeout = 10s);

std::string url_encode(std::string_view text);

}  // namespace pgdyno::net
