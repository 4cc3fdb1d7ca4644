#include "http/listener.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cstring>

namespace tenslet::server {
namespace {

template <class Family>
Family as(const Address& address) {
  Family result{};
  std::memcpy(&result, &address.storage, sizeof result);
  return result;
}

Address address_of(const auto& family) {
  Address result;
  std::memcpy(&result.storage, &family, sizeof family);
  return result;
}

}  // namespace

std::optional<Address> Address::parse(const std::string& host, std::uint16_t port) {
  const char* text = host == "localhost" ? "127.0.0.1" : host.c_str();
  sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
  if (::inet_pton(AF_INET, text, &v4.sin_addr) == 1) return address_of(v4);
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (::inet_pton(AF_INET6, text, &v6.sin6_addr) == 1) return address_of(v6);
  return {};
}

bool Address::is_loopback() const {
  if (storage.ss_family == AF_INET) {
    return ntohl(as<sockaddr_in>(*this).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  const in6_addr v6 = as<sockaddr_in6>(*this).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&v6);
}

std::string Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> host{};
  if (storage.ss_family == AF_INET) {
    const auto v4 = as<sockaddr_in>(*this);
    ::inet_ntop(AF_INET, &v4.sin_addr, host.data(), host.size());
    return fmt::format("{}:{}", host.data(), ntohs(v4.sin_port));
  }
  const auto v6 = as<sockaddr_in6>(*this);
  ::inet_ntop(AF_INET6, &v6.sin6_addr, host.data(), host.size());
  return fmt::format("[{}]:{}", host.data(), ntohs(v6.sin6_port));
}

Listener::Listener(const Address& address)
    : address_(address),
      socket_(::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket") {
  const std::string action = "listen on " + address.text();
  const int on = 1;
  auto* name = reinterpret_cast<sockaddr*>(&address_.storage);
  socklen_t size = sizeof address_.storage;
  // Connections inherit TCP_NODELAY, without which a token would wait for the one before it to be
  // acknowledged.
  if (::setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      ::bind(socket_.get(), name, size) != 0 || ::getsockname(socket_.get(), name, &size) != 0) {
    fail_to(action);
  }
}

int Listener::listen() {
  const std::string action = "listen on " + address_.text();
  const int socket = socket_.get();
  if (::listen(socket, SOMAXCONN) != 0) fail_to(action);
  socket_.release();
  return socket;
}

}  // namespace tenslet::server
