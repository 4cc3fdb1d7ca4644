#include "router.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include <tenslet/error.hpp>

#include "api/completions.hpp"
#include "api/embeddings.hpp"
#include "api/errors.hpp"
#include "api/rerank.hpp"
#include "api/responses.hpp"
#include "api/transcriptions.hpp"
#include "page.hpp"

namespace tenslet::server {
namespace {

constexpr std::int64_t most_json_bytes = 8 << 20;
/// OpenAI's 25 MiB for the file, and room for the rest of the form.
constexpr std::int64_t most_form_bytes = 26 << 20;
constexpr std::size_t largest_small_body = 128 << 10;
constexpr std::string_view one_model = "/v1/models/";

Field json_body(HttpRequest& request) {
  if (request.media_type() != "application/json") {
    throw HttpError(415, "Content-Type must be application/json.");
  }
  Field body = Field::parse(std::exchange(request.body, {}));
  if (!body.json().is_object()) body.reject("a JSON object");
  return body;
}

}  // namespace

struct Router::Route {
  std::string_view method;
  std::string_view path;
  HttpResponse (Router::*respond)(HttpRequest&);
  std::int64_t most_body_bytes = 0;
  /// Whether it needs no key, and another site may link to it.
  bool is_public = false;
};

const Router::Route* Router::route_of(const HttpRequest& request) {
  static constexpr std::array routes{
      Route{"GET", "/", &Router::show_page, 0, true},
      Route{"GET", "/health", &Router::show_health, 0, true},
      Route{"GET", "/metrics", &Router::show_metrics},
      Route{"GET", "/v1/models", &Router::show_models},
      Route{"POST", "/v1/chat/completions", &Router::complete, most_json_bytes},
      Route{"POST", "/v1/completions", &Router::complete, most_json_bytes},
      Route{"POST", "/v1/embeddings", &Router::run_texts<EmbeddingModel>, most_json_bytes},
      Route{"POST", "/v1/rerank", &Router::run_texts<RerankModel>, most_json_bytes},
      Route{"POST", "/v1/audio/transcriptions", &Router::transcribe, most_form_bytes},
      Route{"POST", "/v1/audio/translations", &Router::transcribe, most_form_bytes},
  };
  std::string_view path = request.path;
  if (path.starts_with(one_model)) path = "/v1/models";
  const auto found = std::ranges::find(routes, path, &Route::path);
  return found == routes.end() ? nullptr : &*found;
}

Router::Router(Access access, std::function<void(std::string_view)> log,
               std::function<std::int64_t()> count_connections)
    : access_(std::move(access)),
      log_(std::move(log)),
      count_connections_(std::move(count_connections)),
      created_(unix_time()) {}

void Router::add(const std::string& name, std::unique_ptr<ServedModel> model) {
  if (name.empty() || std::ranges::count(models_, name, &Entry::name) > 0) {
    throw ArgumentError(
        fmt::format("serve: each model needs a name of its own, but got '{}'", name));
  }
  models_.push_back({name, std::move(model)});
}

std::int64_t Router::admit(HttpRequest& request) {
  const Route* route = route_of(request);
  if (route != nullptr) request.report.route = route->path;
  access_.check_host(request);
  if (route == nullptr || !route->is_public) {
    access_.check_origin(request);
    access_.check_key(request);
  }
  if (route == nullptr) {
    throw HttpError(404, fmt::format("There is no endpoint {}.", clipped(request.path)), "",
                    "unknown_url");
  }
  if (route->method != (request.method == "HEAD" ? "GET" : request.method)) {
    throw HttpError(405, fmt::format("{} takes only {}.", route->path, route->method));
  }
  if (const std::string_view coding = request.header("content-encoding");
      !coding.empty() && lower_case(coding) != "identity") {
    throw HttpError(415, "Content-Encoding is not supported. Send the body uncompressed.");
  }
  return route->most_body_bytes;
}

HttpResponse Router::respond(HttpRequest& request) {
  return (this->*route_of(request)->respond)(request);
}

HttpResponse Router::explain(HttpRequest& request, const std::exception_ptr& error) {
  HttpResponse response = json_response(describe_error(error, request.report));
  response.status = request.report.status;
  if (response.status == 401) response.headers["WWW-Authenticate"] = "Bearer";
  if (response.status == 405) response.headers["Allow"] = route_of(request)->method;
  if (response.status == 503) response.headers["Retry-After"] = "1";
  return response;
}

void Router::record(const Report& report) {
  const Clock::time_point end = Clock::now();
  if (report.has_device_failed || (report.status == 200 && !report.model.empty())) {
    has_device_failed_ = report.has_device_failed;
  }
  metrics_.add(report, end);
  if (log_) log_(log_line(report, end));
}

const Router::Entry& Router::entry_named(std::string_view name) const {
  const auto found = std::ranges::find(models_, name, &Entry::name);
  if (found != models_.end()) return *found;
  std::vector<std::string_view> names;
  for (const Entry& entry : models_) names.push_back(entry.name);
  throw HttpError(404,
                  fmt::format("The model '{}' does not exist. The server has '{}'.", clipped(name),
                              fmt::join(names, "', '")),
                  "model", "model_not_found");
}

template <class Model>
Model& Router::model_for(Field& body, HttpRequest& request) const {
  const auto fits = [](const Entry& entry) { return entry.model->describe().task == Model::task; };
  Field name = std::ranges::count_if(models_, fits) == 1 ? body.take("model") : body.need("model");
  const Entry& entry = name ? entry_named(*name.string()) : *std::ranges::find_if(models_, fits);
  if (!fits(entry)) {
    name.fail(fmt::format("has the task '{}', but {} needs '{}'", entry.model->describe().task,
                          request.report.route, Model::task));
  }
  request.report.model = entry.name;
  return static_cast<Model&>(*entry.model);
}

std::unique_lock<std::mutex> Router::await_turn(HttpRequest& request) {
  std::unique_lock lock(large_body_mutex_, std::defer_lock);
  if (request.body.size() <= largest_small_body) return lock;
  while (!lock.try_lock()) request.client.wait_for(std::chrono::milliseconds(5));
  return lock;
}

HttpResponse Router::show_page(HttpRequest&) { return page_response(); }

HttpResponse Router::show_health(HttpRequest&) {
  if (has_device_failed_) throw HttpError(503, "The device has failed.", "", "device_failed");
  return json_response({{"status", "ok"}});
}

HttpResponse Router::show_metrics(HttpRequest&) {
  Exposition exposition;
  exposition.gauge("connections", "Open connections.", "", count_connections_());
  metrics_.expose(exposition);
  for (const auto& [name, model] : models_) model->expose(exposition, label("model", name));
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = exposition.text()};
}

HttpResponse Router::show_models(HttpRequest& request) {
  const auto json_of = [&](const Entry& entry) {
    const auto [task, max_length, chats] = entry.model->describe();
    Json json{{"id", entry.name},      {"object", "model"}, {"created", created_},
              {"owned_by", "tenslet"}, {"task", task},      {"chat", chats}};
    if (max_length) json["max_model_len"] = *max_length;
    return json;
  };
  if (request.path.size() > one_model.size()) {
    return json_response(json_of(entry_named(request.path.substr(one_model.size()))));
  }
  Json data = Json::array();
  for (const Entry& entry : models_) data.push_back(json_of(entry));
  return json_response({{"object", "list"}, {"data", std::move(data)}});
}

HttpResponse Router::complete(HttpRequest& request) {
  std::unique_lock turn = await_turn(request);
  Field body = json_body(request);
  auto& generator = model_for<Generator>(body, request);
  CompletionRequest asked = request.path == "/v1/completions"
                                ? CompletionRequest::of_text(std::move(body), generator)
                                : CompletionRequest::of_chat(std::move(body), generator);
  turn = {};
  return run_completion(std::move(asked), generator, request);
}

template <class Model>
HttpResponse Router::run_texts(HttpRequest& request) {
  std::unique_lock turn = await_turn(request);
  Field body = json_body(request);
  turn = {};
  auto& model = model_for<Model>(body, request);
  return model.respond(std::move(body), request);
}

HttpResponse Router::transcribe(HttpRequest& request) {
  Upload upload = Upload::read(request);
  auto& model = model_for<SpeechModel>(upload.fields, request);
  const models::SpeechTask task = request.path.ends_with("translations")
                                      ? models::SpeechTask::translate
                                      : models::SpeechTask::transcribe;
  return model.respond(std::move(upload), task, request);
}

}  // namespace tenslet::server
