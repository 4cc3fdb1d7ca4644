#include "models/mock_hub.hpp"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <sstream>
#include <utility>

#include <tenslet/sha256.hpp>

#include "io/scratch.hpp"

namespace tenslet::testing {
namespace {

std::string forty_digits(std::size_t hash) {
  std::string digits = std::to_string(hash);
  digits.resize(40, 'a');
  return digits;
}

std::size_t hash_of(const fs::path& file) { return std::hash<std::string>()(read_file(file)); }

std::string header_in(const std::string& text, const std::string& name) {
  const std::size_t line = text.find("\r\n" + name + ": ");
  if (line == std::string::npos) return "";
  const std::size_t start = line + name.size() + 4;
  return text.substr(start, text.find('\r', start) - start);
}

}  // namespace

MockServer::MockServer(Handler handler)
    : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (::bind(listener_, generic, size) != 0 || ::listen(listener_, 16) != 0 ||
      ::getsockname(listener_, generic, &size) != 0) {
    throw std::runtime_error("cannot listen on 127.0.0.1");
  }
  url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
  thread_ = std::thread([this] {
    for (int connection = 0;
         (connection = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
      answer(connection);
      ::close(connection);
    }
  });
}

MockServer::~MockServer() {
  ::shutdown(listener_, SHUT_RDWR);
  thread_.join();
  ::close(listener_);
}

std::vector<Request> MockServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void MockServer::tamper(Tamper change) {
  const std::lock_guard lock(mutex_);
  tamper_ = std::move(change);
}

void MockServer::answer(int connection) {
  std::string text;
  while (!text.ends_with("\r\n\r\n")) {
    std::array<char, 4096> block{};
    const ssize_t count = ::read(connection, block.data(), block.size());
    if (count <= 0) return;
    text.append(block.data(), count);
  }
  Request request{.authorization = header_in(text, "Authorization"),
                  .range = header_in(text, "Range")};
  std::istringstream(text) >> request.method >> request.path;

  Reply reply = handler_(request);
  reply.headers.emplace("Content-Length", std::to_string(reply.body.size()));
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    if (tamper_) tamper_(request, reply);
  }
  if (reply.status == 0) return;
  std::ostringstream out;
  out << "HTTP/1.1 " << reply.status << " Mock\r\nConnection: close\r\n";
  for (const auto& [name, value] : reply.headers) out << name << ": " << value << "\r\n";
  out << "\r\n" << (request.method == "GET" ? reply.body : "");
  const std::string bytes = out.str();
  ::send(connection, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

std::string MockHub::commit() const {
  std::size_t hash = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
    if (entry.is_regular_file()) hash += hash_of(entry);
  }
  return forty_digits(hash);
}

Reply MockHub::serve_file(const Request& request) const {
  const fs::path file = folder_ / request.path.substr(std::string("/files/").size());
  Reply reply{200, {{"ETag", "W/\"" + forty_digits(hash_of(file)) + '"'}}, read_file(file)};
  if (request.range.empty()) return reply;
  const std::size_t size = reply.body.size();
  const std::size_t start = std::stoul(request.range.substr(std::string("bytes=").size()));
  if (start >= size) return {416};
  reply.status = 206;
  reply.headers["Content-Range"] = "bytes " + std::to_string(start) + "-" +
                                   std::to_string(size - 1) + "/" + std::to_string(size);
  reply.body.erase(0, start);
  return reply;
}

Reply MockHub::resolve(const Request& request) const {
  const std::string prefix = "/owner/tiny/resolve/";
  if (request.path.starts_with("/files/")) return serve_file(request);
  if (!request.path.starts_with(prefix)) return {401, {{"X-Error-Code", "RepoNotFound"}}};
  const std::size_t slash = request.path.find('/', prefix.size());
  const std::string revision = request.path.substr(prefix.size(), slash - prefix.size());
  const std::string name = request.path.substr(slash + 1);
  if (revision != "main" && revision != "refs%2Fpr%2F1" && revision != commit()) {
    return {404, {{"X-Error-Code", "RevisionNotFound"}}};
  }
  if (!fs::is_regular_file(folder_ / name)) {
    return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit()}}};
  }

  Reply reply{307, {{"X-Repo-Commit", commit()}, {"Location", "/files/" + name}}, "Redirecting"};
  if (name.ends_with(".safetensors")) {
    reply.status = 302;
    reply.headers["Location"] = store.url() + "/files/" + name;
    reply.headers["X-Linked-ETag"] = '"' + sha256(read_file(folder_ / name)) + '"';
    reply.headers["X-Linked-Size"] = std::to_string(fs::file_size(folder_ / name));
  }
  return reply;
}

}  // namespace tenslet::testing
