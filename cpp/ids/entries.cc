#include "ids/entries.h"

#include <stdexcept>

namespace fastrec {
namespace {

bool ParseInteger(std::string_view text, int64_t& value) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  text = text.substr(0, text.find_last_not_of(" \t") + 1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size();
}

}  // namespace

void AppendEntry(Bytes entry, std::string& entries) {
  if (entry.size > UINT32_MAX) throw std::length_error("a vocabulary must be under 4 GiB");
  entries.push_back(static_cast<char>(std::min<size_t>(entry.size, 0xff)));
  if (const auto size = static_cast<uint32_t>(entry.size); size >= 0xff) {
    entries.append(reinterpret_cast<const char*>(&size), sizeof size);
  }
  entries.append(entry.text());
}

std::string EntriesOfLines(Bytes text, bool integers) {
  std::string_view rest = text.text();
  if (rest.starts_with("\xef\xbb\xbf")) rest.remove_prefix(3);
  rest = rest.substr(0, rest.find_last_not_of("\r\n") + 1);
  const char ending = rest.find('\n') == rest.npos ? '\r' : '\n';
  std::string entries;
  entries.reserve(rest.size() + rest.size() / 64 + 1);
  for (uint64_t number = 0; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find(ending));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    line = line.substr(0, line.find_last_not_of('\r') + 1);
    // It may end a line or not, and the ids of all later lines would depend on that guess.
    if (line.find('\r') != line.npos)
      throw BadEntry{BadEntry::Cause::kCarriageReturn, std::string(line), number};
    int64_t value = 0;
    if (integers && !ParseInteger(line, value))
      throw BadEntry{BadEntry::Cause::kNoInteger, std::string(line), number};
    Decimal digits;
    AppendEntry(integers ? digits.Of(value) : Bytes::Of(line), entries);
  }
  return entries;
}

uint64_t CountEntries(Bytes entries) {
  uint64_t count = 0;
  for (const uint8_t* at = entries.data; at != entries.end(); at = EntryAt(at).end(), ++count) {
    const auto left = static_cast<size_t>(entries.end() - at);
    const size_t head = at[0] == 0xff ? 5 : 1;
    if (left < head || EntryAt(at).size > left - head)
      throw std::invalid_argument("the vocabulary is cut short");
  }
  return count;
}

}  // namespace fastrec
