// Files that name other files and URLs. All of those are this test's own.
#include <netinet/in.h>
#include <poll.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <unistd.h>

#include <string>
#include <vector>

#include <tenslet/error.hpp>
#include <tenslet/media.hpp>

#include "media/ffmpeg_command.hpp"
#include "models/tiny_whisper.hpp"

namespace tenslet::testing {
namespace {

using namespace std::string_literals;

/// A descriptor that becomes readable when something happens.
class Alarm {
 public:
  explicit Alarm(int descriptor) : descriptor_(descriptor) {}
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;
  ~Alarm() { close(descriptor_); }

  int descriptor() const { return descriptor_; }
  bool has_rung() const {
    pollfd request{.fd = descriptor_, .events = POLLIN};
    return poll(&request, 1, 0) != 0;
  }

 private:
  int descriptor_;
};

std::string big_endian(std::size_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

/// A QuickTime file whose samples lie in `other`, which is beside it. Its index must come last.
std::string with_reference(std::string movie, const std::string& other) {
  // An alias record: a volume, a name, how far the two files' folders are apart, and a path.
  const std::string path = "/" + other + (other.size() % 2 == 0 ? "\0"s : "");
  const std::string record = std::string(130, '\0') + big_endian(1, 2) + big_endian(1, 2) +
                             std::string(16, '\0') + big_endian(2, 2) + big_endian(path.size(), 2) +
                             path + "\xff\xff\0\0"s;
  const std::size_t entry = movie.find("url ", movie.rfind("dref")) - 4;
  movie.replace(entry, 12, big_endian(12 + record.size(), 4) + "alis\0\0\0\0"s + record);
  for (const char* parent : {"moov", "trak", "mdia", "minf", "dinf", "dref"}) {
    const std::size_t at = movie.rfind(parent, entry) - 4;
    std::size_t size = 0;
    for (const char byte : movie.substr(at, 4)) size = size << 8 | static_cast<unsigned char>(byte);
    movie.replace(at, 4, big_endian(size + record.size(), 4));
  }
  return movie;
}

TEST(Confinement, AFileOpensNoOtherFileAndNoUrl) {
  const Scratch work;
  work.write("source.wav", wav_of(warble(1)));
  ffmpeg(work, "-i source.wav other.mov other.ts");
  const std::string other = work / "other.ts";

  const Alarm listener(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  ASSERT_EQ(bind(listener.descriptor(), generic, size), 0);
  ASSERT_EQ(listen(listener.descriptor(), 8), 0);
  ASSERT_EQ(getsockname(listener.descriptor(), generic, &size), 0);
  const std::string url = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port)) + "/a.ts";

  const auto playlist = [](const std::string& target) {
    return "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n" + target + "\n#EXT-X-ENDLIST\n";
  };
  const auto manifest = [](const std::string& target) {
    return R"(<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011" type="static"><Period>)"
           R"(<AdaptationSet mimeType="audio/mp4"><Representation id="0"><BaseURL>)" +
           target + "</BaseURL></Representation></AdaptationSet></Period></MPD>";
  };
  const std::vector<fs::path> files{
      work.write("local.m3u8", playlist(other)),
      work.write("remote.m3u8", playlist(url)),
      work.write("local.mpd", manifest(work / "other.mov")),
      work.write("remote.mpd", manifest(url)),
      work.write("list.wav", "ffconcat version 1.0\nfile other.ts\n"),
      work.write("reference.mov", with_reference(read_file(work / "other.mov"), "other.mov")),
      // A path is never a URL.
      url,
      "concat:" + other,
  };
  // Asked to, FFmpeg does follow the local ones.
  ffmpeg(work,
         "-i local.m3u8 -i list.wav -enable_drefs 1 -i reference.mov "
         "-filter_complex amix=3 followed.wav");

  const Alarm watcher(inotify_init1(IN_CLOEXEC));
  for (const char* name : {"other.ts", "other.mov"}) {
    ASSERT_GE(inotify_add_watch(watcher.descriptor(), (work / name).c_str(), IN_OPEN), 0);
  }
  ::testing::internal::CaptureStderr();
  for (const fs::path& file : files) {
    EXPECT_THROW(media::read_audio(file), FileError) << file;
    EXPECT_THROW(media::read_picture(file), FileError) << file;
  }
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_FALSE(listener.has_rung());
  EXPECT_FALSE(watcher.has_rung());
  EXPECT_FALSE(media::read_audio(other).samples.empty());
  EXPECT_TRUE(watcher.has_rung());
}

}  // namespace
}  // namespace tenslet::testing
