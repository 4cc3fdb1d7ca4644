#include <fmt/format.h>
#include <poll.h>
#include <sys/resource.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>

#include <tenslet/error.hpp>
#include <tenslet/server.hpp>

#include "ctrl_c.hpp"
#include "generation.hpp"
#include "inference_dtype.hpp"
#include "media_library.hpp"
#include "progress_bar.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

struct Arguments {
  std::vector<std::string> models;
  DecoderSource source;
  server::Options server;
  models::EngineOptions engine;
  std::string api_key_file;
  std::string cache_dtype;
  std::optional<std::int64_t> max_sequences;
  double client_timeout = server.client_timeout.count();
  double drain_timeout = 25;
  bool no_warm_up = false;
};

struct NamedModel {
  bool generates() const { return tokenizer.has_value(); }

  std::string name;
  std::string source;
  std::shared_ptr<models::Model> model{};
  /// Only of one that generates.
  std::optional<models::Tokenizer> tokenizer{};
};

std::vector<NamedModel> name_models(const std::vector<std::string>& arguments) {
  if (arguments.empty()) {
    throw UsageError("serve needs --model, such as --model HuggingFaceTB/SmolLM2-135M-Instruct");
  }
  std::vector<NamedModel> all;
  for (const std::string& argument : arguments) {
    std::error_code ignored;
    const std::size_t equals = argument.find('=');
    const bool is_named = equals != argument.npos && !std::filesystem::exists(argument, ignored);
    const std::string name = is_named ? argument.substr(0, equals) : argument;
    if (name.empty() || text_fault(name) || std::ranges::count(all, name, &NamedModel::name) > 0) {
      throw UsageError(fmt::format("--model {} needs a name of its own, as NAME=MODEL", argument));
    }
    all.push_back({name, is_named ? argument.substr(equals + 1) : argument});
  }
  return all;
}

std::string api_key_of(const Arguments& arguments) {
  if (arguments.api_key_file.empty()) {
    const char* variable = std::getenv("TENSLET_API_KEY");
    return variable == nullptr ? "" : variable;
  }
  std::string key = text_from_file(arguments.api_key_file);
  key.erase(key.find_last_not_of(" \t\n") + 1);
  key.erase(0, key.find_first_not_of(" \t"));
  if (key.empty()) throw FileError(arguments.api_key_file + ": holds no API key");
  return key;
}

std::unique_ptr<server::Server> make_server(const Arguments& arguments) {
  server::Options options = arguments.server;
  options.api_key = api_key_of(arguments);
  options.client_timeout = std::chrono::duration<double>(arguments.client_timeout);
  options.warms_up = !arguments.no_warm_up;
  options.log = [](std::string_view line) { std::fputs((printable(line) + "\n").c_str(), stderr); };
  try {
    return std::make_unique<server::Server>(options);
  } catch (const ArgumentError& error) {
    throw UsageError(error.what());
  }
}

/// The usual soft limit of 1,024 is only for programs that call `select`.
void allow_descriptors(std::int64_t connections) {
  // Those of surplus connections, uploads, devices and libraries.
  constexpr rlim_t others = 512;
  const rlim_t needed = 2 * static_cast<rlim_t>(connections) + others;
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::max(limit.rlim_cur, needed);
  if (::setrlimit(RLIMIT_NOFILE, &limit) == 0) return;
  throw Error(
      fmt::format("{} connections need {} open files, but the limit is {}. Raise it, or lower "
                  "--max-connections",
                  connections, needed, limit.rlim_max));
}

void load(NamedModel& named, const Arguments& arguments, const SharedOptions& shared) {
  models::LoadOptions how = arguments.source.load_options(shared);
  const ModelSource source{named.source, arguments.source.revision};
  source.read([&](const models::Checkpoint& checkpoint) {
    switch (models::task_of(checkpoint)) {
      case models::Task::generate:
        named.tokenizer = models::Tokenizer::load(checkpoint);
        break;
      case models::Task::transcribe:
        // Its absence shows now, and not at the first request.
        media_library();
        [[fallthrough]];
      case models::Task::embed:
      case models::Task::rerank:
        how.dtype = inference_dtype(shared);
        how.quantize.reset();
        break;
      default:
        throw UnsupportedError(checkpoint.name() + ": the server has no endpoint for its task");
    }
    LoadingBar bar;
    how.on_progress = [&](std::int64_t bytes, std::int64_t total) { bar.update(bytes, total); };
    named.model = models::load(checkpoint, how);
  });
}

models::CausalLM& only_decoder(const std::vector<NamedModel>& all) {
  if (const auto count = std::ranges::count_if(all, &NamedModel::generates); count != 1) {
    throw UsageError(fmt::format("--adapter needs one model that generates, but got {}", count));
  }
  return dynamic_cast<models::CausalLM&>(*std::ranges::find_if(all, &NamedModel::generates)->model);
}

void add(server::Server& server, const NamedModel& named, const models::EngineOptions& engine) {
  const models::Model* model = named.model.get();
  if (const auto* decoder = dynamic_cast<const models::CausalLM*>(model)) {
    server.add(named.name, *decoder, *named.tokenizer, engine);
  } else if (const auto* embedder = dynamic_cast<const models::SentenceEmbedder*>(model)) {
    server.add(named.name, *embedder);
  } else if (const auto* reranker = dynamic_cast<const models::Reranker*>(model)) {
    server.add(named.name, *reranker);
  } else {
    server.add(named.name, dynamic_cast<const models::Transcriber&>(*model),
               media_library().open_audio);
  }
}

/// Unless their size is given, the KV caches take equal shares of a CUDA device's room.
void add_all(server::Server& server, const std::vector<NamedModel>& all,
             models::EngineOptions engine) {
  engine.reserved_tokens = engine.cache_tokens.value_or(0);
  engine.reserve_all = !engine.cache_tokens;
  const auto caches = static_cast<double>(std::ranges::count_if(all, &NamedModel::generates));
  // Other kinds of model allocate as their requests come, and get a quarter together.
  double shares_left = std::ranges::all_of(all, &NamedModel::generates) ? caches : caches * 4 / 3;
  for (const NamedModel& named : all) {
    if (named.generates()) engine.memory_share = 1 / shares_left--;
    add(server, named, engine);
  }
}

void announce(const server::Server& server, const std::vector<NamedModel>& all, bool as_json) {
  std::vector<std::string> names;
  for (const NamedModel& named : all) names.push_back(named.name);
  if (as_json) {
    fmt::print("{}\n", nlohmann::ordered_json{{"url", server.url()}, {"models", names}}.dump());
  } else {
    const std::string list = fmt::format("{}", fmt::join(names, ", "));
    fmt::print("Serving {}\nListening on {}\n", printable(list), server.url());
  }
  std::fflush(stdout);
}

/// A second signal then ends the process at once.
void wait_for_signal() {
  pollfd event{.fd = ctrl_c_descriptor(), .events = POLLIN};
  while (!is_ctrl_c_pressed()) ::poll(&event, 1, -1);
  std::signal(SIGINT, SIG_DFL);
  std::signal(SIGTERM, SIG_DFL);
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  std::vector<NamedModel> all = name_models(arguments.models);
  models::EngineOptions engine = arguments.engine;
  engine.cache_dtype = cache_dtype_named(arguments.cache_dtype);
  engine.max_sequences = arguments.max_sequences.value_or(engine.max_sequences);
  if (!(arguments.drain_timeout >= 0 && arguments.drain_timeout <= 24 * 3600)) {
    throw UsageError("--drain-timeout takes from 0 to 86400 seconds");
  }
  const std::unique_ptr<server::Server> server = make_server(arguments);
  allow_descriptors(arguments.server.max_connections);

  // A KV cache takes what is left of the device, so all weights come first.
  for (NamedModel& named : all) load(named, arguments, shared);
  if (std::ranges::none_of(all, &NamedModel::generates) &&
      (!arguments.source.quantize.empty() || engine.cache_dtype || engine.cache_tokens ||
       engine.step_tokens || arguments.max_sequences)) {
    throw UsageError(
        "--quantize, --cache-dtype, --cache-tokens, --max-sequences and --step-tokens need a model "
        "that generates");
  }
  if (!arguments.source.adapter.empty()) arguments.source.apply_adapter(only_decoder(all));
  add_all(*server, all, engine);

  // The log's reader may go away.
  std::signal(SIGPIPE, SIG_IGN);
  catch_ctrl_c(/*and_sigterm=*/true);
  server->start();
  announce(*server, all, shared.json);
  wait_for_signal();
  note(fmt::format("stopping, and giving the requests that are running {} seconds to finish",
                   arguments.drain_timeout));
  server->stop(std::chrono::duration<double>(arguments.drain_timeout));
  return exit_success;
}

constexpr const char* epilog = R"(Examples:
  tenslet serve -m HuggingFaceTB/SmolLM2-135M-Instruct
  tenslet serve -m chat=./model.gguf -m sentence-transformers/all-MiniLM-L6-v2

Give OpenAI's clients the base URL http://127.0.0.1:8080/v1, or open http://127.0.0.1:8080 to chat.
An address that other machines can reach needs an API key, in TENSLET_API_KEY or a file.
Standard error gets a line for each request. SIGTERM or Ctrl-C lets the running requests finish,
and a second one does not. Once it is ready, --json prints {"url": "...", "models": [names]}.)";

}  // namespace

Command serve_command() {
  const auto arguments = std::make_shared<Arguments>();
  server::Options& server = arguments->server;
  models::EngineOptions& engine = arguments->engine;
  std::vector<Option> options = arguments->source.options({
      {"--host", "ADDRESS", "The IP address to listen on (default: 127.0.0.1)", &server.host},
      {"--port", "PORT", "0 takes any that is free (default: 8080)", &server.port},
      {"--api-key-file", "FILE", "Holds the key that requests must send", &arguments->api_key_file},
      {"--no-api-key", "", "Let anyone who can reach --host in", &server.no_api_key},
      {"--allow-host", "NAME", "A DNS name by which clients reach it; may be repeated",
       &server.allowed_hosts},
      {"--max-sequences", "N", "The most answers that a model generates at once (default: 256)",
       &arguments->max_sequences},
      {"--max-queue", "N", "The most that may wait for each model (default: 512)",
       &server.max_queue},
      {"--max-connections", "N", "The most that may be open (default: 1024)",
       &server.max_connections},
      {"--cache-tokens", "N", "The size of each KV cache (default: what the device has room for)",
       &engine.cache_tokens},
      cache_dtype_option(arguments->cache_dtype),
      {"--step-tokens", "N", "The most tokens in a step; fewer keep streams smoother",
       &engine.step_tokens},
      {"--client-timeout", "SECONDS", "How long a client may keep it waiting (default: 30)",
       &arguments->client_timeout},
      {"--drain-timeout", "SECONDS", "How long requests may run after SIGTERM (default: 25)",
       &arguments->drain_timeout},
      {"--no-warm-up", "", "On a GPU, start sooner and let the first requests wait for their plans",
       &arguments->no_warm_up},
  });
  options.front() = {"-m,--model", "[NAME=]MODEL",
                     "A folder, a GGUF file, or an id on the hub; may be repeated (required)",
                     &arguments->models};
  return {
      .name = "serve",
      .summary = "Serve models over HTTP, behind OpenAI's API",
      .epilog = epilog,
      .options = options,
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_fp8 = true,
      .takes_int8 = true,
  };
}

}  // namespace tenslet::cli
