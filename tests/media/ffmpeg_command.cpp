#include "media/ffmpeg_command.hpp"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <stdexcept>

namespace tenslet::testing {

void ffmpeg(const Scratch& folder, const std::string& arguments) {
  std::string shell = "sh";
  std::string option = "-c";
  std::string line =
      "cd '" + folder.path().string() + "' && ffmpeg -nostdin -v error -y " + arguments;
  const std::array<char*, 4> words{shell.data(), option.data(), line.data(), nullptr};
  pid_t id = 0;
  int status = -1;
  if (posix_spawnp(&id, shell.c_str(), nullptr, nullptr, words.data(), environ) == 0) {
    waitpid(id, &status, 0);
  }
  if (status != 0) throw std::runtime_error("this failed: " + line);
}

std::string wav_of(const std::vector<float>& interleaved, int rate, int channels) {
  const auto number = [](std::int64_t value, std::size_t bytes) {
    return std::string(reinterpret_cast<const char*>(&value), bytes);
  };
  constexpr int float_format = 3;
  const std::int64_t frame_bytes = std::int64_t{4} * channels;
  const std::string data(reinterpret_cast<const char*>(interleaved.data()), 4 * interleaved.size());
  return "RIFF" + number(36 + std::ssize(data), 4) + "WAVEfmt " + number(16, 4) +
         number(float_format, 2) + number(channels, 2) + number(rate, 4) +
         number(rate * frame_bytes, 4) + number(frame_bytes, 2) + number(32, 2) + "data" +
         number(std::ssize(data), 4) + data;
}

}  // namespace tenslet::testing
