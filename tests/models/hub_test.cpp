#include <unistd.h>

#include <future>
#include <set>
#include <stdexcept>
#include <utility>

#include <tenslet/hub.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/tokenizer.hpp>

#include "models/mock_hub.hpp"
#include "models/tiny_gguf.hpp"
#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::SentenceEmbedder;

/// Starts each test with no variables, so that no proxy, token or cache of the user's is involved.
class Hub : public ::testing::Test {
 protected:
  Hub() {
    for (char** entry = environ; *entry != nullptr; ++entry) saved_.emplace_back(*entry);
    ::clearenv();
    write_tiny_bert(source);
    write_modules(source, {"Pooling", "Normalize"});
    source.write("1_Pooling/config.json", "{}");
    source.write("pytorch_model.bin", "unwanted");
  }

  ~Hub() override {
    ::clearenv();
    for (const std::string& entry : saved_) {
      const std::size_t equals = entry.find('=');
      ::setenv(entry.substr(0, equals).c_str(), entry.substr(equals + 1).c_str(), 1);
    }
  }

  std::vector<float> embed(const std::string& model = "owner/tiny") const {
    const auto embedder =
        hub::load<SentenceEmbedder>(model, options, SentenceEmbedder::Options{.device = "cpu"});
    return embedder.embed({"the cat"}).vectors.to_vector<float>();
  }

  std::vector<float> expected() const { return embed(source.path()); }

  std::string failure(const std::string& model = "owner/tiny") const {
    return message_of<hub::HubError>([&] { embed(model); });
  }

  fs::path cached(const fs::path& name) const { return cache / "hub/models--owner--tiny" / name; }
  fs::path weights() const { return cached("snapshots") / server.commit() / "model.safetensors"; }

  void expect_no_partial_weights() const {
    EXPECT_FALSE(fs::is_symlink(weights()));
    for (const auto& blob : fs::directory_iterator(cached("blobs")))
      EXPECT_LT(blob.file_size(), 1000U);
  }

  Scratch cache;
  Scratch source;
  MockHub server{source.path()};
  hub::Options options{.cache = cache / "hub", .endpoint = server.front.url() + "/"};

 private:
  std::vector<std::string> saved_;
};

TEST_F(Hub, FetchesOnlyWhatIsNeededIntoTheUsualLayout) {
  std::map<std::string, std::vector<std::int64_t>> progress;
  options.on_progress = [&](const hub::Progress& step) {
    progress[step.file].push_back(step.bytes);
  };
  EXPECT_EQ(embed(), expected());

  EXPECT_EQ(progress.size(), 5U);
  for (const auto& [file, bytes] : progress) {
    const fs::path link = cached("snapshots") / server.commit() / file;
    EXPECT_EQ(read_file(link), read_file(source / file));
    EXPECT_TRUE(fs::read_symlink(link).is_relative());
    EXPECT_EQ(fs::canonical(link).parent_path(), fs::canonical(cached("blobs")));
    EXPECT_EQ(bytes.front(), 0);
    EXPECT_EQ(bytes.back(), fs::file_size(link));
  }
  EXPECT_EQ(read_file(cached("refs/main")), server.commit());
  EXPECT_TRUE(fs::exists(cached(".no_exist") / server.commit() / "tokenizer.json"));
}

TEST_F(Hub, AnIdNamesOneGgufFileOfARepository) {
  fs::create_directory(source / "q4");
  write_tiny_gguf(source / "q4/tiny.gguf");
  source.write("unwanted.gguf", "unwanted");
  const auto encode = [&](const std::string& id) {
    std::vector<std::int32_t> ids;
    hub::with_checkpoint(id, options, [&](const models::Checkpoint& checkpoint) {
      EXPECT_EQ(checkpoint.name(), id);
      EXPECT_EQ(checkpoint.model_type(), "llama");
      EXPECT_TRUE(checkpoint.open_weights()->tensors().contains("model.norm.weight"));
      ids = models::Tokenizer::load(checkpoint).encode("ab");
    });
    return ids;
  };
  const auto refusal = [&](const std::string& id) {
    return message_of<FileError>([&] { encode(id); });
  };
  EXPECT_EQ(encode("owner/tiny/q4/tiny.gguf"), (std::vector{1, 7}));
  for (const Request& request : server.front.take_requests()) {
    EXPECT_TRUE(request.path.ends_with("/q4/tiny.gguf")) << request.path;
  }
  EXPECT_TRUE(contains(refusal("owner/tiny/absent.gguf"), "owner/tiny: has no absent.gguf"));

  server.front.take_requests();
  EXPECT_TRUE(contains(refusal("owner/tiny/../tiny.gguf"), "not a file inside"));
  EXPECT_TRUE(contains(refusal("models/mistyped.gguf"), "No such file"));
  EXPECT_TRUE(contains(refusal("owner/tiny-GGUF:Q4_0"), "itself: owner/tiny-GGUF/FILE.gguf"));
  options.offline = true;
  EXPECT_EQ(encode("owner/tiny/q4/tiny.gguf"), (std::vector{1, 7}));
  EXPECT_TRUE(server.front.take_requests().empty());
}

TEST_F(Hub, WarmCacheCostsOneQuestionOrNone) {
  embed();
  server.front.take_requests();
  EXPECT_EQ(embed(), expected());
  EXPECT_EQ(server.front.take_requests().size(), 1U);

  options.revision = server.commit();
  EXPECT_EQ(embed(), expected());
  options.revision = "main";
  options.offline = true;
  EXPECT_EQ(embed(), expected());
  EXPECT_TRUE(contains(failure("owner/other"), "HF_HUB_OFFLINE"));
  EXPECT_TRUE(server.front.take_requests().empty());
}

TEST_F(Hub, NewCommitReusesBlobs) {
  const std::vector<float> old = embed();
  server.store.take_requests();
  source.write("1_Pooling/config.json", R"({"pooling_mode": "cls"})");
  options.revision = "refs/pr/1";
  EXPECT_EQ(embed(), expected());
  EXPECT_NE(expected(), old);
  EXPECT_EQ(read_file(cached("refs/refs/pr/1")), server.commit());
  EXPECT_TRUE(server.store.take_requests().empty());
}

TEST_F(Hub, UsesTheCacheWhenTheHubIsDown) {
  embed();
  options.retry_timeout = 0;
  int fallbacks = 0;
  options.on_fallback = [&](const std::string&) { ++fallbacks; };
  // No answer, an outage, and a sign-in page that is not the hub at all.
  for (const int status : {0, 503, 200}) {
    server.front.tamper([=](const Request&, Reply& reply) { reply = {status}; });
    EXPECT_EQ(embed(), expected());
    EXPECT_TRUE(contains(failure("owner/other"), "nor in the cache"));
  }
  EXPECT_EQ(fallbacks, 3);
}

TEST_F(Hub, AsksAgainAfterAFailedHead) {
  // Each file meets one failure, which is more in all than one file is allowed.
  server.front.tamper(
      [seen = std::set<std::string>()](const Request& request, Reply& reply) mutable {
        const std::string file = request.path.substr(request.path.rfind('/'));
        if (seen.size() < 4 && seen.insert(file).second) reply = {seen.size() == 1 ? 503 : 0};
      });
  EXPECT_EQ(embed(), expected());
}

TEST_F(Hub, WaitsAsLongAsItIsAskedTo) {
  int quarter_seconds = 0;
  options.on_wait = [&](const std::string& reason) {
    EXPECT_TRUE(contains(reason, "HTTP 429"));
    ++quarter_seconds;
  };
  const auto once = [](const std::string& header, const std::string& value) {
    return [=, first = true](const Request&, Reply& reply) mutable {
      if (std::exchange(first, false)) reply = {429, {{header, value}}};
    };
  };
  server.front.tamper(once("Retry-After", "1"));
  server.store.tamper(once("RateLimit", R"("resolvers";r=0;t=1)"));
  EXPECT_EQ(embed(), expected());
  EXPECT_EQ(quarter_seconds, 8);

  // With a copy in the cache, or past the limit, it does not wait at all.
  server.front.tamper(once("Retry-After", "1"));
  EXPECT_EQ(embed(), expected());
  server.front.tamper(once("Retry-After", "3600"));
  EXPECT_TRUE(contains(failure("owner/other"), "asks for a wait of 3600 s"));
  server.front.tamper(once("Retry-After", "Fri, 01 Jan 2100 00:00:00 GMT"));
  EXPECT_TRUE(contains(failure("owner/other"), "asks for a wait of"));
  EXPECT_EQ(quarter_seconds, 8);
}

TEST_F(Hub, AWaitMayBeCancelled) {
  server.front.tamper([](const Request&, Reply& reply) { reply = {503}; });
  options.on_wait = [](const std::string&) { throw std::domain_error("stop"); };
  EXPECT_THROW(embed(), std::domain_error);
}

TEST_F(Hub, NeedsNoContentLength) {
  // The connection's end is then all that marks a file's, and the first reply for each is cut.
  const auto without_sizes = [](const Request& request, Reply& reply) {
    reply.headers.erase("Content-Length");
    reply.headers.erase("X-Linked-Size");
    if (reply.status == 200 && request.range.empty()) reply.body.resize(reply.body.size() / 2);
  };
  server.front.tamper(without_sizes);
  server.store.tamper(without_sizes);
  EXPECT_EQ(embed(), expected());
  EXPECT_EQ(read_file(weights().parent_path() / "vocab.txt"), read_file(source / "vocab.txt"));
}

TEST_F(Hub, APublicModelDoesWithoutAnExpiredToken) {
  options.token = "expired";
  server.front.tamper([](const Request& request, Reply& reply) {
    if (!request.authorization.empty()) reply = {401};
  });
  EXPECT_EQ(embed(), expected());
  EXPECT_TRUE(contains(failure("owner/private"), "log in again"));
}

TEST_F(Hub, FailedUpdateLeavesTheOldCommitInUse) {
  const std::vector<float> old = embed();
  const std::string old_commit = server.commit();
  source.write("1_Pooling/config.json", R"({"pooling_mode": "cls"})");
  save(source / "model.safetensors", tiny_weights(), {{"new", ""}});
  server.store.tamper([](const Request&, Reply& reply) { reply = {404}; });
  EXPECT_EQ(embed(), old);
  EXPECT_EQ(read_file(cached("refs/main")), old_commit);
}

TEST_F(Hub, CacheThatLacksAListedFileIsNotUsed) {
  embed();
  fs::remove(weights().parent_path() / "modules.json");
  cache.write(cached("trees") / (server.commit() + ".json"), R"({"files": {"modules.json": {}}})");
  options.offline = true;
  EXPECT_TRUE(contains(failure(), "modules.json is missing"));
  cache.write(cached("trees") / (server.commit() + ".json"), std::string(1000, '['));
  EXPECT_TRUE(contains(failure(), "nests deeper than the limit"));
}

TEST_F(Hub, CacheThatMayLackTheModulesIsNotUsed) {
  embed();
  fs::remove(weights().parent_path() / "modules.json");
  options.offline = true;
  EXPECT_TRUE(contains(failure(), "does not say whether it has modules.json"));
}

TEST_F(Hub, ResumesACutDownload) {
  server.store.tamper(
      [](const Request&, Reply& reply) { reply.body = reply.body.substr(0, 4000); });
  EXPECT_EQ(embed(), expected());
  const std::vector<Request> requests = server.store.take_requests();
  ASSERT_GT(requests.size(), 4U);
  EXPECT_EQ(requests[2].range, "bytes=8000-");
}

TEST_F(Hub, StartsAgainIfTheRangeIsIgnored) {
  const std::string whole = read_file(source / "model.safetensors");
  server.store.tamper([&](const Request& request, Reply& reply) {
    reply = {200, {}, request.range.empty() ? whole.substr(0, 4000) : whole};
  });
  EXPECT_EQ(embed(), expected());
}

TEST_F(Hub, NeverKeepsAFileOfTheWrongSize) {
  server.store.tamper([](const Request&, Reply& reply) {
    reply = {200, {}, std::string(2000, 'x')};
  });
  EXPECT_TRUE(contains(failure(), "ended at 2000 of"));
  expect_no_partial_weights();
  server.store.tamper([](const Request&, Reply& reply) { reply = {200, {}, reply.body + "x"}; });
  EXPECT_TRUE(contains(failure(), "sent more"));
  expect_no_partial_weights();
  server.store.tamper([](const Request&, Reply& reply) { reply.status = 206; });
  EXPECT_TRUE(contains(failure(), "wrong part"));
  server.store.tamper({});
  EXPECT_EQ(embed(), expected());
}

TEST_F(Hub, NeverKeepsAFileWithTheWrongHash) {
  server.store.tamper([](const Request&, Reply& reply) { reply.body.back() ^= 1; });
  EXPECT_TRUE(contains(failure(), "model.safetensors arrived damaged"));
  expect_no_partial_weights();
  server.store.tamper({});
  EXPECT_EQ(embed(), expected());
}

TEST_F(Hub, AFileStoresOwnETagIsNoHash) {
  server.front.tamper([](const Request&, Reply& reply) { reply.headers.erase("X-Linked-ETag"); });
  server.store.tamper(
      [](const Request&, Reply& reply) { reply.headers["ETag"] = std::string(64, 'f'); });
  EXPECT_EQ(embed(), expected());
}

TEST_F(Hub, StopsReadingAnEndlessReply) {
  server.store.tamper([](const Request&, Reply& reply) {
    reply = {404, {}, std::string(2'000'000, 'x')};
  });
  EXPECT_TRUE(contains(failure(), "bytes beside any file"));
}

TEST_F(Hub, ProgressCallbackMayCancel) {
  options.on_progress = [](const hub::Progress& step) {
    if (step.bytes > 1000) throw std::logic_error("cancelled");
  };
  EXPECT_THROW(embed(), std::logic_error);
  expect_no_partial_weights();
}

TEST_F(Hub, ReplacesAShortBlobAndClearsLeftovers) {
  embed();
  const fs::path blob = fs::canonical(weights());
  fs::remove(weights());
  fs::resize_file(blob, 100);
  const fs::path leftover = cache.write(blob.string() + ".1234.incomplete", "x");
  EXPECT_EQ(embed(), expected());
  EXPECT_FALSE(fs::exists(leftover));
}

TEST_F(Hub, TwoClientsDownloadEachFileOnce) {
  auto other = std::async(std::launch::async, [&] { return embed(); });
  EXPECT_EQ(embed(), expected());
  EXPECT_EQ(other.get(), expected());
  EXPECT_EQ(server.store.take_requests().size(), 1U);
}

TEST_F(Hub, TokenGoesToTheEndpointAlone) {
  options.token = "made-up";
  embed();
  const std::vector<Request> at_hub = server.front.take_requests();
  const std::vector<Request> at_store = server.store.take_requests();
  ASSERT_FALSE(at_hub.empty() || at_store.empty());
  for (const Request& request : at_hub) EXPECT_EQ(request.authorization, "Bearer made-up");
  for (const Request& request : at_store) EXPECT_EQ(request.authorization, "");
}

TEST_F(Hub, TokenFollowsNoRedirect) {
  options.token = "made-up";
  const std::string front = server.front.url().substr(std::string("http://").size());
  const std::string store = server.store.url().substr(std::string("http://").size());
  const std::string disguised = front + "@" + store;
  // Each leads to the store, though the last two start like the endpoint.
  for (const std::string& start : {"http://" + store, "//" + store, "HTTP://" + store,
                                   "http://" + disguised, "//" + disguised}) {
    fs::remove_all(options.cache);
    // With nothing said of the file, the HEAD must follow too.
    server.front.tamper([=](const Request&, Reply& reply) {
      if (!reply.headers.contains("Location")) return;
      std::string& location = reply.headers["Location"];
      location.replace(0, location.find("/files/"), start);
      reply.headers.erase("X-Linked-Size");
    });
    EXPECT_EQ(embed(), expected()) << start;
    const std::vector<Request> requests = server.store.take_requests();
    EXPECT_EQ(requests.size(), 10U) << start;
    for (const Request& request : requests) {
      EXPECT_FALSE(contains(request.path + request.authorization, "made-up")) << start;
      EXPECT_FALSE(request.authorization.starts_with("Bearer")) << start;
    }
  }
}

TEST_F(Hub, NamesInFilesReachNothingOutsideTheModel) {
  fs::remove(source / "model.safetensors");
  const auto expect_refused = [&](const std::string& name) {
    EXPECT_TRUE(contains(message_of<FileError>([&] { embed(); }), "not a file inside")) << name;
    for (const Request& request : server.front.take_requests()) {
      EXPECT_FALSE(contains(request.path, "escaped")) << name;
    }
  };
  const std::vector<std::string> outside{"../escaped", "a/../../escaped", cache / "escaped",
                                         R"(escaped\u0000)"};
  std::vector<std::string> shards{"", ".", "escaped/", "escaped/."};
  shards.insert(shards.end(), outside.begin(), outside.end());
  for (const std::string& name : shards) {
    source.write("model.safetensors.index.json", R"({"weight_map": {"a": ")" + name + R"("}})");
    expect_refused(name);
  }
  for (const std::string& name : outside) {
    source.write("modules.json", R"([{"type": "sentence_transformers.Transformer", "path": ")" +
                                     name + R"("}, {}])");
    expect_refused(name);
  }
  for (const auto& entry : fs::recursive_directory_iterator(cache.path())) {
    EXPECT_FALSE(contains(entry.path(), "escaped"));
  }
}

TEST_F(Hub, WhatAUrlWouldReadAsAWayOutIsOnlyAName) {
  fs::remove(source / "model.safetensors");
  source.write("model.safetensors.index.json", R"({"weight_map": {"a": "%2e%2e/..\\x?y#z"}})");
  EXPECT_THROW(embed(), FileError);
  EXPECT_EQ(server.front.take_requests().back().path,
            "/owner/tiny/resolve/" + server.commit() + "/%252e%252e/..%5Cx%3Fy%23z");
}

TEST_F(Hub, NamesInRepliesStayInsideTheCache) {
  for (const std::string header : {"X-Repo-Commit", "X-Linked-ETag"}) {
    for (const std::string& name :
         {std::string("../../../escaped"), (cache / "escaped").string()}) {
      server.front.tamper([=](const Request&, Reply& reply) { reply.headers[header] = name; });
      EXPECT_TRUE(contains(failure(), "no valid commit and ETag"));
    }
  }
  server.front.tamper({});
  fs::remove(source / "model.safetensors");
  source.write("model.safetensors.index.json", R"({"weight_map": {"a": "../../../../escaped"}})");
  EXPECT_TRUE(contains(message_of<FileError>([&] { embed(); }), "not a file inside"));
  EXPECT_FALSE(fs::exists(cache / "escaped"));

  options.revision = "../../../escaped";
  EXPECT_THROW(embed(), ArgumentError);
}

TEST_F(Hub, RefusesBadRedirects) {
  server.front.tamper([](const Request&, Reply& reply) {
    reply = {302, {{"Location", "/again"}}};
  });
  EXPECT_TRUE(contains(failure(), "redirected more than"));
  const std::string local = "file://" + (source / "config.json").string();
  server.front.tamper([&](const Request&, Reply& reply) { reply = {302, {{"Location", local}}}; });
  EXPECT_TRUE(contains(failure(), "not an http or https address"));
}

TEST_F(Hub, SaysWhyAModelIsNotAvailable) {
  EXPECT_TRUE(contains(failure("owner/other"), "no such model, or it needs a valid HF_TOKEN"));
  options.revision = "other";
  EXPECT_TRUE(contains(failure(), "no such revision"));
  server.front.tamper([](const Request&, Reply& reply) {
    reply = {403, {{"X-Error-Code", "GatedRepo"}}};
  });
  EXPECT_TRUE(contains(failure(), "gated"));
  server.front.tamper([](const Request&, Reply& reply) { reply = {404}; });
  EXPECT_TRUE(contains(failure(), "no such model"));

  server.front.take_requests();
  for (const char* path : {"./absent", "a/b/c", "/absent", "../absent"}) {
    EXPECT_TRUE(contains(message_of<FileError>([&] { embed(path); }), "not a model's folder"));
  }
  EXPECT_TRUE(server.front.take_requests().empty());
}

TEST_F(Hub, UnsupportedModelCostsNoWeights) {
  source.write("config.json", tiny_config(R"("model_type": "novel")"));
  EXPECT_THROW(embed(), UnsupportedError);
  EXPECT_TRUE(server.store.take_requests().empty());
}

TEST_F(Hub, GoesThroughAProxy) {
  MockServer proxy([](const Request&) { return Reply{502}; });
  options.retry_timeout = 0;
  for (const char* name : {"HTTP_PROXY", "http_proxy"}) {
    ::setenv(name, proxy.url().c_str(), 1);
    EXPECT_TRUE(contains(failure(), "HTTP 502"));
  }
  ::setenv("no_proxy", "127.0.0.1", 1);
  EXPECT_EQ(embed(), expected());
  EXPECT_EQ(proxy.take_requests().size(), 2U);
}

TEST_F(Hub, OptionsFollowTheEnvironment) {
  const auto with = [](const char* name, const std::string& value) {
    ::setenv(name, value.c_str(), 1);
    return hub::Options::from_environment();
  };
  EXPECT_EQ(with("HOME", cache.path()).cache, cache / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", cache / "x").cache, cache / "x/huggingface/hub");
  EXPECT_EQ(with("HF_HOME", "~/h").cache, cache / "h/hub");
  cache.write("h/token", "\uFEFFfrom-file\r\n");
  EXPECT_EQ(with("HF_HUB_CACHE", cache / "c").cache, cache / "c");
  EXPECT_EQ(with("HF_TOKEN", "").token, "from-file");
  EXPECT_EQ(with("HF_TOKEN", "given\n").token, "given");
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1").token, "");
  EXPECT_EQ(with("HF_ENDPOINT", server.front.url()).endpoint, server.front.url());
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "True").offline);
  EXPECT_EQ(with("HF_HUB_ETAG_TIMEOUT", "3").metadata_timeout, 3);
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "70").download_timeout, 70);
  EXPECT_EQ(with("SSL_CERT_FILE", "one.pem").ca_file, "one.pem");
  EXPECT_EQ(with("REQUESTS_CA_BUNDLE", "two.pem").ca_file, "two.pem");
}

}  // namespace
}  // namespace tenslet::testing
