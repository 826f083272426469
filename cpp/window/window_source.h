// Gives an excerpt in place of each record of a plan whose rows are windows.
//
// Of a file that can be read anywhere it reads only the chunks that a row needs. Buffers and range
// readers lend the whole records of other files. If the map cannot tell or a checksum fails, the
// whole record is read and checked, which either works or gives the reason.
#pragma once

#include "plan/planned_source.h"
#include "window/excerpt.h"
#include "window/value_index.h"

namespace fastrec {

// How the excerpts of one of a plan's sources are made.
struct Excerpting {
  std::vector<Cut> cuts;
  std::vector<std::shared_ptr<const ValueIndex>> indexes;  // Of each of its files,
  uint64_t first_file = 0;                                 // which are numbered from this.
};

class WindowSource final : public PlannedSource {
 public:
  WindowSource(std::shared_ptr<FileTable> files, std::shared_ptr<const Plan> plan,
               std::vector<std::shared_ptr<const Excerpting>> sources, std::shared_ptr<Pool> pool);

 private:
  struct Work;

  void Fetch(Located& located, Located::Part part, uint64_t turn_number, Run& run) override;
  void AskAhead(const Located& located, Located::Part part, uint64_t first_entry, Work& work);
  bool Prepare(const Record& record, uint64_t entry, Work& work) const;
  bool CutByMap(const Record& record, const Excerpter::Reader& read, size_t at, Work& work) const;
  void CutFromFile(size_t at, Work& work);
  void CutFromRound(const Round& round, size_t at, Work& work);
  void CutFromRange(size_t at, Work& work);
  void CutFromWhole(const Record& whole, size_t at, Work& work);

  const std::vector<std::shared_ptr<const Excerpting>> sources_;
  std::atomic<bool> on_disk_{false};  // The last fetch did not come from the page cache.
  std::atomic<uint64_t> asked_{0};    // The kernel has been asked for the entries before this.
};

}  // namespace fastrec
