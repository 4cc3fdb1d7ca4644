#include "codecs/containers.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <tenslet/error.hpp>

namespace tenslet::media {
namespace {

/// Walks the pages of RFC 3533 to one that begins a stream, after one that did not. FFmpeg follows
/// a chain of streams only while they share their codec and channels.
Part ogg_part_at(const InputFile& file, std::int64_t start) {
  constexpr std::int64_t header_bytes = 27;
  constexpr std::int64_t most_segments = 255;
  constexpr std::string_view start_of_page = "OggS";
  Part part{.start = start, .end = start, .next = file.size()};
  bool has_body = false;
  for (std::int64_t at = start; at + std::ssize(start_of_page) <= file.size();) {
    const std::string page = file.bytes_at(at, header_bytes + most_segments);
    if (!page.starts_with(start_of_page)) {
      // A page may start across the end of what was read.
      const std::size_t junk = std::min(page.find(start_of_page), page.size() - 3);
      at += std::max<std::int64_t>(static_cast<std::int64_t>(junk), 1);
      continue;
    }
    const bool begins_stream = (number_at(page, 5, 1) & 2) != 0;
    if (begins_stream && has_body) {
      part.next = at;
      break;
    }
    has_body = !begins_stream;
    const std::uint64_t segments = number_at(page, header_bytes - 1, 1);
    std::uint64_t size = header_bytes + segments;
    for (std::uint64_t segment = 0; segment < segments; ++segment) {
      size += number_at(page, header_bytes + segment, 1);
    }
    at += static_cast<std::int64_t>(size);
    const bool ends_stream = (number_at(page, 5, 1) & 4) != 0;
    part.is_cut_short = at > file.size() || !ends_stream;
    part.end = std::min(at, file.size());
  }
  return part;
}

/// Programs that write to a pipe cannot go back to fill in a 32-bit length, and give about the most
/// that a signed or an unsigned one can hold.
bool is_placeholder(std::uint64_t length) {
  const auto is_near = [&](std::uint64_t limit) {
    return length + (1U << 25) >= limit && length <= limit + 1024;
  };
  return is_near(INT32_MAX) || is_near(UINT32_MAX) || length >> 62 != 0;
}

/// Whether a transport stream or an FLV file, which state no size, stops part of the way through a
/// packet.
bool ends_in_packet(const InputFile& file, std::string_view head) {
  constexpr std::int64_t transport_packet_bytes = 188;
  if (head.starts_with('G') && file.bytes_at(transport_packet_bytes, 1) == "G") {
    return file.size() % transport_packet_bytes != 0;
  }
  if (!head.starts_with("FLV\1")) return false;
  // A tag's header of 11 bytes gives the size of its body, and the size of both follows the tag.
  const auto last =
      static_cast<std::int64_t>(number_at(file.bytes_at(file.size() - 4, 4), 0, 4, true));
  if (last + 4 > file.size()) return true;
  const std::uint64_t body = number_at(file.bytes_at(file.size() - 4 - last, 4), 1, 3, true);
  return std::cmp_not_equal(body + 11, last);
}

bool is_wav(std::string_view head) {
  return has_signature(head, "RIFF????WAVE") || has_signature(head, "RIFX????WAVE") ||
         has_signature(head, "??64????WAVEds64");
}

bool is_tag(std::string_view bytes) {
  return bytes.starts_with("ID3") || bytes.starts_with("TAG") || bytes.starts_with("APETAGEX");
}

/// Walks a WAV's chunks. A recorder that was interrupted leaves too short a length, or none, and
/// then what follows the stated samples is no chunk but more of them.
Part wav_part_at(const InputFile& file, std::int64_t start, std::string_view head) {
  constexpr int most_chunks = 1000;
  Part part{.start = start, .end = file.size(), .next = file.size(), .is_rifx = head[3] == 'X'};
  const bool is_rf64 = head[3] == '4';
  std::int64_t at = start + 12;
  bool has_samples = false;
  bool follows_samples = false;
  for (int chunk = 0; chunk < most_chunks && at + 8 <= file.size(); ++chunk) {
    const std::string header = file.bytes_at(at, 16);
    if (has_samples && is_wav(header)) {
      part.end = part.next = at;
      break;
    }
    const bool is_data = !has_samples && header.starts_with("data");
    const std::uint64_t size =
        is_data && is_rf64 ? number_at(head, 28, 8) : number_at(header, 4, 4, part.is_rifx);
    const bool fits = std::cmp_less_equal(size, file.size() - at - 8);
    const bool is_named = std::all_of(header.begin(), header.begin() + 4,
                                      [](char letter) { return letter >= ' ' && letter <= '~'; });
    if (!fits || !is_named) {
      const bool goes_on = follows_samples && !is_tag(header) && !header.starts_with("LIST");
      part.has_unknown_length = is_data ? is_placeholder(size) : goes_on;
      part.is_cut_short = is_data && !part.has_unknown_length;
      break;
    }
    has_samples |= is_data;
    follows_samples = is_data;
    at += 8 + static_cast<std::int64_t>(size);
    // A chunk of odd size is padded with a zero, which some writers leave out.
    if (size % 2 == 1 && number_at(file.bytes_at(at, 1), 0, 1) == 0) ++at;
  }
  if (!is_rf64 && part.end - start > (std::int64_t{1} << 32) + 8) {
    throw FileError("it is past WAV's limit of 4 GiB: save it as FLAC or RF64");
  }
  return part;
}

}  // namespace

Part part_at(const InputFile& file, std::int64_t start) {
  const std::string head = file.bytes_at(start, 36);
  if (has_signature(head, "OggS")) return ogg_part_at(file, start);
  if (is_wav(head)) return wav_part_at(file, start, head);

  // The size that AVI, AIFF, Wave64 and AU state, which is near enough to that of the file.
  constexpr std::uint64_t slack = 9;
  constexpr std::uint64_t room_for_tags = 1 << 14;
  const auto size = static_cast<std::uint64_t>(file.size());
  std::uint64_t stated = 0;
  bool stops_there = false;
  if (has_signature(head, "RIFF")) {
    stated = number_at(head, 4, 4);
  } else if (has_signature(head, ".snd")) {
    stated = number_at(head, 8, 4, true);
  } else if (has_signature(head, "FORM") || has_signature(head, "riff")) {
    stated = head[0] == 'F' ? number_at(head, 4, 4, true) : number_at(head, 16, 8);
    stops_there = stated > 0;
  }
  Part part{.end = file.size(), .next = file.size()};
  part.has_unknown_length = stated + 8 != size && is_placeholder(stated);
  if (part.has_unknown_length) return part;
  part.is_cut_short = stated + 8 > size + slack || ends_in_packet(file, head);
  part.has_unread_end = stops_there && stated + room_for_tags < size;
  return part;
}

bool is_partial_mp3_frame(std::string_view bytes) {
  // ISO 11172-3 and 13818-3: eleven bits of sync, the version, the layer, and then the rates.
  const std::uint64_t header = number_at(bytes, 0, 4, true);
  const std::uint64_t version = header >> 19 & 3;
  const std::uint64_t rate_index = header >> 10 & 3;
  const bool is_layer_3 = (header >> 17 & 3) == 1;
  if (header >> 21 != 0x7ff || version == 1 || !is_layer_3 || rate_index == 3) return false;

  using Row = std::array<std::uint64_t, 16>;
  constexpr Row mpeg1_kilobits{0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320};
  constexpr Row mpeg2_kilobits{0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160};
  constexpr std::array<std::uint64_t, 3> mpeg1_rates{44'100, 48'000, 32'000};
  const bool is_mpeg1 = version == 3;
  const std::uint64_t rate = mpeg1_rates.at(rate_index) / (is_mpeg1 ? 1 : version == 2 ? 2 : 4);
  const std::uint64_t bits =
      1000 * (is_mpeg1 ? mpeg1_kilobits : mpeg2_kilobits).at(header >> 12 & 15);
  const std::uint64_t samples = is_mpeg1 ? 1152 : 576;
  return bytes.size() < samples * bits / rate / 8;
}

}  // namespace tenslet::media
