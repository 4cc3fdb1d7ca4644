#include "http/message.hpp"

#include <poll.h>

#include <array>
#include <cerrno>

namespace tenslet::server {

std::shared_ptr<const Wakeup> Client::wakeup() {
  if (!wakeup_) wakeup_ = std::make_shared<Wakeup>();
  return wakeup_;
}

void Client::wait() { wait_for(std::chrono::milliseconds(-1)); }

void Client::wait_for(std::chrono::milliseconds limit) {
  std::array events{pollfd{.fd = abandon_.descriptor(), .events = POLLIN},
                    pollfd{.fd = socket_, .events = POLLRDHUP},
                    pollfd{.fd = wakeup()->descriptor(), .events = POLLIN}};
  while (::poll(events.data(), events.size(), static_cast<int>(limit.count())) < 0) {
    if (errno != EINTR) fail_to("wait for a model");
  }
  if (events[0].revents != 0) {
    throw HttpError(503, "The server stopped before the answer was whole.", "", "shutting_down");
  }
  if (events[1].revents != 0) {
    throw HttpError(client_closed_request, "The client closed its side of the connection.");
  }
  if (events[2].revents != 0) wakeup_->wait();
}

std::string_view HttpRequest::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

std::string HttpRequest::media_type() const {
  const std::string_view type = header("content-type");
  return lower_case(trimmed(type.substr(0, type.find(';'))));
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return result;
}

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t");
  if (first == text.npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

}  // namespace tenslet::server
