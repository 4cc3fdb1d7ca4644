// The endpoints, and the models that they choose among.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "access.hpp"
#include "http/message.hpp"
#include "metrics.hpp"
#include "workers/served_model.hpp"

namespace tenslet::server {

class Field;

class Router final : public HttpHandler {
 public:
  Router(Access access, std::function<void(std::string_view)> log,
         std::function<std::int64_t()> count_connections);

  /// Only before any request. Throws ArgumentError if the name is empty or taken.
  void add(const std::string& name, std::unique_ptr<ServedModel> model);

  std::int64_t admit(HttpRequest& request) override;
  HttpResponse respond(HttpRequest& request) override;
  HttpResponse explain(HttpRequest& request, const std::exception_ptr& error) override;
  void record(const Report& report) override;

 private:
  struct Route;
  struct Entry {
    std::string name;
    std::unique_ptr<ServedModel> model;
  };

  /// Null if there is none.
  static const Route* route_of(const HttpRequest& request);
  /// Throws HttpError if there is none.
  const Entry& entry_named(std::string_view name) const;
  /// The one that the request names, or else the only one of its kind.
  template <class Model>
  Model& model_for(Field& body, HttpRequest& request) const;

  /// To parse and tokenize a body can take sixty times its size in memory, so large ones take
  /// turns.
  std::unique_lock<std::mutex> await_turn(HttpRequest& request);

  HttpResponse show_page(HttpRequest& request);
  HttpResponse show_health(HttpRequest& request);
  HttpResponse show_metrics(HttpRequest& request);
  HttpResponse show_models(HttpRequest& request);
  HttpResponse complete(HttpRequest& request);
  /// Embeds or reranks.
  template <class Model>
  HttpResponse run_texts(HttpRequest& request);
  HttpResponse transcribe(HttpRequest& request);

  const Access access_;
  const std::function<void(std::string_view)> log_;
  const std::function<std::int64_t()> count_connections_;
  const std::int64_t created_;
  std::vector<Entry> models_;
  std::mutex large_body_mutex_;
  RequestMetrics metrics_;
  /// From a request that the device failed, until one succeeds.
  std::atomic<bool> has_device_failed_ = false;
};

}  // namespace tenslet::server
