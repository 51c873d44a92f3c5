// An agent's registered memory.
//
// NIXL refuses new metadata for a range of which it has loaded other metadata, and programs often
// register the same range again. Each of weft's regions has a new key, though. So what peers are
// told is the key of a sign: a small region that outlasts a registration, and holds its current key.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "error.h"

namespace weft_nixl {

// A range of addresses in some process.
struct Extent {
	uintptr_t base;
	size_t len;

	// Returns a part of it, or throws if that reaches outside.
	weft_span span(uintptr_t address, size_t length) const;

	auto operator<=>(const Extent &) const = default;
};

// The length is zero while the range is not registered.
struct Sign {
	unsigned char len;
	unsigned char key[WEFT_MAX_KEY];
};

struct Region {
	Extent extent;
	bool on_gpu;
	weft_region handle;
	std::string sign_key;
};

class Registry {
public:
	// The signs of so many ranges that are no longer registered are kept.
	static constexpr size_t max_vacant = 16384;

	explicit Registry(weft_worker worker) : worker_(worker) {}

	// The range stays registered until every result for it has been dropped, which must be before the registry is.
	std::shared_ptr<const Region> add(Extent extent, bool on_gpu);

private:
	using Place = std::pair<Extent, bool>;

	struct Entry {
		~Entry() { weft_region_close(sign_region); }

		Region region{};
		Sign sign{};
		weft_region sign_region{};
		size_t users = 0;
		std::list<Place>::iterator vacancy; // while there are no users
	};

	void drop(Entry &entry);

	const weft_worker worker_;
	std::mutex mutex_;
	std::map<Place, Entry> entries_;
	std::list<Place> vacant_; // the oldest is first
};

} // namespace weft_nixl
