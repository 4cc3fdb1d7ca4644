// Who may call the server.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <tenslet/server.hpp>

#include "http/listener.hpp"
#include "http/message.hpp"

namespace tenslet::server {

/// Each check throws an HttpError.
class Access {
 public:
  /// Throws ArgumentError if the options would open the server to a network unawares.
  Access(const Options& options, const Address& address);

  /// Against DNS rebinding, by which a stranger's page gets the server's address for its own name.
  void check_host(const HttpRequest& request) const;
  /// A browser says which page a request is for, and other clients say nothing.
  void check_origin(const HttpRequest& request) const;
  void check_key(const HttpRequest& request) const;

 private:
  /// Empty if there is no key.
  std::string key_digest_;
  std::vector<std::string> allowed_hosts_;
  /// A server on a network has names that it cannot know, and its key keeps a rebound page out.
  bool allows_any_host_;
};

}  // namespace tenslet::server
