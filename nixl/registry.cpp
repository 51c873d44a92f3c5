#include "registry.h"

namespace weft_nixl {

weft_span Extent::span(uintptr_t address, size_t length) const {
	if (address < base || address - base > len || length > len - (address - base))
		throw Error(Error::invalid, "a descriptor reaches outside its registration");
	return {address - base, length};
}

std::shared_ptr<const Region> Registry::add(Extent extent, bool on_gpu) {
	std::unique_lock lock(mutex_);
	const auto [found, is_new] = entries_.try_emplace({extent, on_gpu});
	Entry &entry = found->second;
	if (entry.users == 0) {
		if (!is_new) vacant_.erase(entry.vacancy);
		try {
			weft_region_info info;
			if (is_new) {
				checked(weft_register(worker_, &entry.sign, sizeof entry.sign, WEFT_READ, &entry.sign_region));
				checked(weft_region_describe(entry.sign_region, &info));
				entry.region = {extent, on_gpu, {}, std::string(info.key, info.key + info.key_len)};
			}
			const auto expose = on_gpu ? weft_register_cuda : weft_register;
			checked(expose(worker_, reinterpret_cast<void *>(extent.base), extent.len, WEFT_READ | WEFT_WRITE, &entry.region.handle));
			checked(weft_region_describe(entry.region.handle, &info));
			// A peer that reads the sign meanwhile gets a wrong key, which opens nothing.
			memcpy(entry.sign.key, info.key, info.key_len);
			entry.sign.len = static_cast<unsigned char>(info.key_len);
		} catch (...) {
			entries_.erase(found);
			throw;
		}
	}
	entry.users++;
	lock.unlock();
	return {&entry.region, [this, &entry](const Region *) { drop(entry); }};
}

void Registry::drop(Entry &entry) {
	const std::lock_guard lock(mutex_);
	if (--entry.users > 0) return;
	entry.sign.len = 0;
	weft_region_close(entry.region.handle);
	entry.vacancy = vacant_.emplace(vacant_.end(), entry.region.extent, entry.region.on_gpu);
	if (vacant_.size() > max_vacant) {
		entries_.erase(vacant_.front());
		vacant_.pop_front();
	}
}

} // namespace weft_nixl
