#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>

#include "http/descriptor.hpp"

namespace tenslet::server {

struct Address {
  /// Nothing unless `host` is an IP address, or "localhost". No name is ever looked up.
  static std::optional<Address> parse(const std::string& host, std::uint16_t port = 0);

  bool is_loopback() const;
  /// As a URL has it: "127.0.0.1:8080" or "[::1]:8080".
  std::string text() const;

  sockaddr_storage storage{};
};

/// A socket that has its address. Connections to it are refused until `listen`.
class Listener {
 public:
  /// Both throw Error if the address cannot be had.
  explicit Listener(const Address& address);
  /// Gives the socket, which the caller then owns.
  int listen();

  /// With the port that the system chose, if it was left to.
  const Address& address() const { return address_; }

 private:
  Address address_;
  Descriptor socket_;
};

}  // namespace tenslet::server
