#include <fmt/core.h>

#include <utility>

#include <tenslet/error.hpp>
#include <tenslet/server.hpp>

#include "api/embeddings.hpp"
#include "api/rerank.hpp"
#include "api/transcriptions.hpp"
#include "http/http_server.hpp"
#include "router.hpp"
#include "workers/generator.hpp"

namespace tenslet::server {
namespace {

constexpr double most_seconds = 24 * 3600;

template <class Number>
Number within(const char* name, Number value, double least, double most) {
  if (static_cast<double>(value) >= least && static_cast<double>(value) <= most) return value;
  throw ArgumentError(
      fmt::format("serve: expected {} from {} to {}, but got {}", name, least, most, value));
}

Clock::duration checked(const char* name, std::chrono::duration<double> duration, double least) {
  within(name, duration.count(), least, most_seconds);
  return std::chrono::duration_cast<Clock::duration>(duration);
}

Address address_of(const Options& options) {
  const auto port = static_cast<std::uint16_t>(within("a port", options.port, 0, 65535));
  if (const auto address = Address::parse(options.host, port)) return *address;
  throw ArgumentError(fmt::format(
      "serve: expected a host that is an IP address or localhost, but got '{}'", options.host));
}

}  // namespace

struct Server::State {
  State(const Options& options, const Address& address)
      : max_queue(within("a queue", options.max_queue, 0, 65536)),
        warms_up(options.warms_up),
        router(Access(options, address), options.log, [this] { return http.connections(); }),
        http(router, within("connections", options.max_connections, 1, 16384),
             checked("a client timeout in seconds", options.client_timeout, 0.1)),
        listener(address) {}

  Router& unstarted_router() {
    if (has_started) throw ArgumentError("serve: the server has already started");
    return router;
  }

  std::int64_t max_queue;
  bool warms_up;
  Router router;
  /// It stops before the router's models go.
  HttpServer http;
  Listener listener;
  bool has_started = false;
};

Server::Server(const Options& options)
    : state_(std::make_unique<State>(options, address_of(options))) {}

Server::~Server() = default;

void Server::add(const std::string& name, const models::CausalLM& model,
                 const models::Tokenizer& tokenizer, const models::EngineOptions& options) {
  Router& router = state_->unstarted_router();
  auto generator = std::make_unique<Generator>(model, tokenizer, options, state_->max_queue);
  if (state_->warms_up && model.device().kind() != DeviceKind::cpu) generator->warm_up();
  router.add(name, std::move(generator));
}

void Server::add(const std::string& name, const models::SentenceEmbedder& model) {
  state_->unstarted_router().add(name, std::make_unique<EmbeddingModel>(model, state_->max_queue));
}

void Server::add(const std::string& name, const models::Reranker& model) {
  state_->unstarted_router().add(name, std::make_unique<RerankModel>(model, state_->max_queue));
}

void Server::add(const std::string& name, const models::Transcriber& model,
                 AudioOpener open_audio) {
  state_->unstarted_router().add(
      name, std::make_unique<SpeechModel>(model, std::move(open_audio), state_->max_queue));
}

void Server::start() {
  state_->unstarted_router();
  state_->has_started = true;
  state_->http.start(state_->listener);
}

void Server::stop(std::chrono::duration<double> limit) {
  state_->http.stop(checked("a time to stop in seconds", limit, 0));
}

std::string Server::url() const { return "http://" + state_->listener.address().text(); }

}  // namespace tenslet::server
