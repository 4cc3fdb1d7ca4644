// Serves models over HTTP, behind OpenAI's API. docs/reference/http-api.md lists the endpoints.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/engine.hpp>
#include <tenslet/models/text_classifier.hpp>
#include <tenslet/models/tokenizer.hpp>
#include <tenslet/models/transcriber.hpp>

namespace tenslet::media {
class AudioReader;
}

namespace tenslet::server {

struct Options {
  /// An IPv4 or IPv6 address, or "localhost". Any but a loopback address needs `api_key` or
  /// `no_api_key`.
  std::string host = "127.0.0.1";
  /// Zero takes any that is free.
  std::int64_t port = 8080;
  /// Unless it is empty, requests must send it as "Authorization: Bearer KEY".
  std::string api_key{};
  /// Lets anyone who can reach `host` call the server.
  bool no_api_key = false;
  /// The names by which clients may address the server, beside "localhost" and IP addresses.
  std::vector<std::string> allowed_hosts{};

  /// Each has a thread, and up to two file descriptors.
  std::int64_t max_connections = 1024;
  /// How many sequences or requests may wait for each model, beside those that it runs.
  std::int64_t max_queue = 512;
  /// How long a client may be idle, take over its request, or leave an answer unread.
  std::chrono::duration<double> client_timeout{30};

  /// Whether adding a language model on a GPU plans its steps, for about five seconds at most.
  bool warms_up = true;

  /// Gets a line for each request that has ended, with no text of the client's in it. Any thread
  /// may call it.
  std::function<void(std::string_view line)> log{};
};

/// Such as `media::open_audio`. The server does not link the media library itself.
using AudioOpener =
    std::function<std::unique_ptr<media::AudioReader>(const std::filesystem::path&, int rate)>;

/// Add its models, and then start it. Only one thread at a time may call it.
class TENSLET_API Server {
 public:
  /// Takes the port, so that a clash shows before any model is loaded. Throws ArgumentError for an
  /// option that is out of range or unsafe, and Error if the port cannot be had.
  explicit Server(const Options& options = {});
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  /// Stops at once.
  ~Server();

  /// Requests name the model by `name`. Throws ArgumentError if that is taken, or if the server has
  /// started.
  void add(const std::string& name, const models::CausalLM& model,
           const models::Tokenizer& tokenizer, const models::EngineOptions& options = {});
  void add(const std::string& name, const models::SentenceEmbedder& model);
  void add(const std::string& name, const models::Reranker& model);
  void add(const std::string& name, const models::Transcriber& model, AudioOpener open_audio);

  /// Returns once it takes requests, which it serves on threads of its own.
  void start();
  /// Refuses new requests, and waits for the others. Those that are still running after `limit` end
  /// with an error. It cannot be started again.
  void stop(std::chrono::duration<double> limit);

  /// Such as "http://127.0.0.1:8080".
  std::string url() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace tenslet::server
