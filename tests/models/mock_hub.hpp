// HTTP servers on 127.0.0.1 that stand in for the Hugging Face hub and for its file store.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace tenslet::testing {

struct Request {
  std::string method;
  std::string path;
  /// Empty if absent.
  std::string authorization;
  std::string range;
};

struct Reply {
  /// Zero hangs up without a word.
  int status = 200;
  /// Content-Length is the body's size unless it is here.
  std::map<std::string, std::string> headers;
  std::string body;
};

/// Answers one request at a time, on a port of its own.
class MockServer {
 public:
  using Handler = std::function<Reply(const Request&)>;
  using Tamper = std::function<void(const Request&, Reply&)>;

  explicit MockServer(Handler handler);
  ~MockServer();

  const std::string& url() const { return url_; }
  /// The requests since the last call.
  std::vector<Request> take_requests();
  /// Alters every later reply.
  void tamper(Tamper change);

 private:
  void answer(int connection);

  Handler handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  Tamper tamper_;
  std::vector<Request> requests_;
  std::thread thread_;
};

/// Serves a folder as the model "owner/tiny". As on the real hub, a small file is a relative
/// redirect away, and weights are on another server.
class MockHub {
 public:
  explicit MockHub(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// It changes with the folder's files.
  std::string commit() const;

  MockServer store{[this](const Request& request) { return serve_file(request); }};
  MockServer front{[this](const Request& request) { return resolve(request); }};

 private:
  Reply serve_file(const Request& request) const;
  Reply resolve(const Request& request) const;

  std::filesystem::path folder_;
};

}  // namespace tenslet::testing
