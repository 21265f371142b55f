// What defective_plan.cu does wrong. The size picks the defect, so one compilation serves them all.

enum Defect {
  kNoDefect = 40,
  kWritesNothing,
  kSpoilsOneElement,
  kMovesOneUlp,
  kDropsLowRankTerm,
  kReadsFreshScratch,
  kOverrunsOutput,
  kUnderrunsScratch,
  kChangesInput,
  kFaults,
  kHangs,
  kDeclines,
  kHoardsScratch,
  kReadsReleasedScratch,
  kOverrunsReleasedScratch,
};
