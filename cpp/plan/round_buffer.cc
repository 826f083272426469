#include "plan/round_buffer.h"

#include <algorithm>
#include <stdexcept>

#include "io/pipe.h"
#include "plan/epoch_order.h"

namespace fastrec {

RoundBuffer::RoundBuffer(std::vector<File> files, std::vector<uint64_t> order,
                         std::vector<uint64_t> lanes, uint64_t kept, Checks checks,
                         std::shared_ptr<Pool> pool)
    : files_(std::move(files)),
      order_(std::move(order)),
      lane_starts_(std::move(lanes)),
      firsts_{0},
      kept_(kept),
      checks_(checks),
      pool_(std::move(pool)),
      lanes_(lane_starts_.size() - 1) {
  if (order_.size() > UINT32_MAX) throw std::length_error("the shuffle has too many rounds");
  for (const File& file : files_) firsts_.push_back(firsts_.back() + file.records);
  const File& last = files_.at(files_.size() - 1);
  places_.resize(last.first_round + last.records / last.round_records + 1);
  for (uint32_t lane = 0; lane < lanes_.size(); ++lane) {
    for (uint64_t turn = lane_starts_[lane]; turn < lane_starts_[lane + 1]; ++turn) {
      places_.at(order_.at(turn)) = {static_cast<uint32_t>(turn), lane};
    }
  }
}

RoundBuffer::Finder::Finder(RoundBuffer& buffer, Slots& slots)
    : found_(buffer.lanes_.size()), buffer_(buffer), slots_(slots), lock_(buffer.mutex_) {}

RoundBuffer::Finder::~Finder() {
  if (std::exchange(buffer_.has_queued_, false)) buffer_.queued_.notify_all();
}

const Round& RoundBuffer::Finder::Find(Place place) {
  const Round& round = slots_.emplace_back(buffer_.Use(place))->round;
  found_[place.lane] = {&round, place.turn};
  return round;
}

const std::shared_ptr<RoundBuffer::Slot>& RoundBuffer::Use(Place place) {
  Lane& lane = lanes_[place.lane];
  const std::shared_ptr<Slot>& slot = Held(place, true);
  if (lane.latest >= place.turn) return slot;
  lane.latest = place.turn;
  std::erase_if(lane.held, [&](const auto& held) { return held.first + kept_ < place.turn; });
  if (place.turn + 1 < lane_starts_[place.lane + 1]) Held({place.turn + 1, place.lane}, false);
  return slot;
}

const std::shared_ptr<RoundBuffer::Slot>& RoundBuffer::Held(Place place, bool is_urgent) {
  auto& held = lanes_[place.lane].held;
  if (const auto found = held.find(place.turn); found != held.end()) return found->second;
  const uint64_t round = order_[place.turn];
  const File& file = std::ranges::upper_bound(files_, round, {}, &File::first_round)[-1];
  const uint64_t first = (round - file.first_round) * file.round_records;
  const uint64_t end = std::min(first + file.round_records, file.records);
  const uint64_t likely_bytes = (file.bytes / file.records + 1) * (end - first);
  auto slot = std::make_shared<Slot>(
      Round::Extent{file.info.number, first, end, file.records, likely_bytes}, checks_, place.lane);
  if (file.info.path.empty()) {
    // A lane's rounds must stay in their order, or its file would be read again from the start.
    const bool is_first =
        std::ranges::none_of(held, [](auto& each) { return !each.second->claimed; });
    queue_.insert(is_urgent && is_first ? queue_.begin() : queue_.end(), slot);
    has_queued_ = true;
  }
  return held.emplace(place.turn, std::move(slot)).first->second;
}

void RoundBuffer::Prime(uint64_t record) {
  const size_t number = PartAt(firsts_, record);
  const File& file = files_.at(number);
  const Place place = places_[file.first_round + (record - firsts_[number]) / file.round_records];
  const std::lock_guard lock(mutex_);
  if (!lanes_[place.lane].held.empty()) return;
  Held(place, false);
  queued_.notify_one();
}

void RoundBuffer::Help(Slot& slot) {
  const File& file = FileOf(slot.round.extent().file);
  if (slot.done || file.info.path.empty() || slot.claimed.exchange(true)) return;
  std::exception_ptr error;
  try {
    slot.round.Read(file.info, file.index, *pool_);
  } catch (...) {
    error = std::current_exception();
  }
  Finish(slot, error);
}

void RoundBuffer::Await(Slot& slot) {
  if (!slot.done) {
    std::unique_lock lock(mutex_);
    loaded_.wait(lock, [&] { return slot.done || closed_; });
    if (!slot.done) throw PipeError{slot.round.extent().file};  // Nobody is left to hear of it.
  }
  if (slot.error) std::rethrow_exception(slot.error);
}

std::shared_ptr<RoundBuffer::Slot> RoundBuffer::NextToLoad() {
  std::unique_lock lock(mutex_);
  for (; !closed_; queued_.wait(lock)) {
    std::erase_if(queue_, [](const auto& slot) { return slot.use_count() == 1; });
    const auto next =
        std::ranges::find_if(queue_, [&](auto& slot) { return !lanes_[slot->lane].is_loading; });
    if (next == queue_.end()) continue;
    std::shared_ptr<Slot> slot = *next;
    queue_.erase(next);
    slot->claimed = lanes_[slot->lane].is_loading = true;
    return slot;
  }
  return nullptr;
}

void RoundBuffer::Finish(Slot& slot, std::exception_ptr error) {
  const bool was_queued = FileOf(slot.round.extent().file).info.path.empty();
  const std::lock_guard lock(mutex_);
  slot.error = std::move(error);
  slot.done = true;
  loaded_.notify_all();
  if (was_queued) lanes_[slot.lane].is_loading = false;  // Its loader comes back for the next.
}

void RoundBuffer::Release() {
  const std::lock_guard lock(mutex_);
  for (Lane& lane : lanes_) lane = {{}, std::nullopt, lane.is_loading};
}

void RoundBuffer::Close() {
  Release();
  const std::lock_guard lock(mutex_);
  closed_ = true;
  queue_.clear();
  loaded_.notify_all();
  queued_.notify_all();
}

}  // namespace fastrec
