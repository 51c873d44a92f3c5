#include "notification.h"

#include <endian.h>

#include <span>

#include "error.h"

namespace weft_nixl {
namespace {

constexpr size_t max_header = 4096;

// A whole notification may come between the pieces of another.
enum Piece : char { whole = 'W', first = 'F', middle = 'M', last = 'L' };

Notification parse(std::string_view bytes) {
	uint32_t length = 0;
	if (bytes.copy(reinterpret_cast<char *>(&length), sizeof length) < sizeof length || le32toh(length) > bytes.size() - sizeof length)
		throw Error(Error::failed, "it is shorter than its sender's name");
	bytes.remove_prefix(sizeof length);
	return Notification(bytes.substr(0, le32toh(length)), bytes.substr(le32toh(length)));
}

} // namespace

std::vector<std::string> encode(std::string_view sender, std::string_view text) {
	const uint32_t length = htole32(static_cast<uint32_t>(sender.size()));
	size_t left = sizeof length + sender.size() + text.size();
	std::vector<std::string> headers;
	for (std::string_view field : {std::string_view(reinterpret_cast<const char *>(&length), sizeof length), sender, text}) {
		while (!field.empty()) {
			if (headers.empty() || headers.back().size() == max_header) {
				headers.emplace_back(1, middle).reserve(std::min(1 + left, max_header));
			}
			const std::string_view part = field.substr(0, max_header - headers.back().size());
			headers.back() += part;
			field.remove_prefix(part.size());
			left -= part.size();
		}
	}
	headers.front()[0] = first;
	headers.back()[0] = headers.size() == 1 ? whole : last;
	return headers;
}

std::optional<Notification> Decoder::add(std::string_view header) {
	if (header.size() < 2) throw Error(Error::failed, "a piece of it is empty");
	const char piece = header.front();
	header.remove_prefix(1);
	if (piece == whole) return parse(header);
	if (in_progress() ? piece != middle && piece != last : piece != first) {
		partial_.clear();
		throw Error(Error::failed, "its pieces are out of order");
	}
	partial_ += header;
	if (piece != last) return std::nullopt;
	return parse(std::exchange(partial_, {}));
}

Inbox::Inbox(weft_worker worker) {
	checked(weft_queue_create(worker, &queue_));
	checked(weft_handle(worker, notification_id, queue_, 0));
}

void Inbox::take(std::vector<Notification> &out) {
	// The limit on batches lets the caller go on while senders outrun it.
	constexpr size_t batch = 32, max_batches = 1024;
	const std::lock_guard lock(mutex_);
	std::vector<uint64_t> ended;
	for (const auto &[endpoint, decoder] : unfinished_) {
		if (weft_endpoint_check({endpoint}) != WEFT_OK) ended.push_back(endpoint);
	}
	for (size_t i = 0; i < max_batches; i++) {
		weft_status arrivals[batch];
		size_t count = 0;
		checked(weft_queue_poll(queue_, arrivals, batch, &count, 0));
		for (const weft_status &arrival : std::span(arrivals, count)) accept(arrival, out);
		if (count == batch) continue;
		// The queue was emptied after these had ended, so no more of their pieces will come.
		for (const uint64_t endpoint : ended) {
			if (unfinished_.erase(endpoint)) report("dropped a notification whose sender went away in the middle of it");
		}
		return;
	}
}

void Inbox::accept(const weft_status &arrival, std::vector<Notification> &out) {
	Decoder &decoder = unfinished_[arrival.endpoint.id];
	try {
		auto notification = decoder.add({static_cast<const char *>(arrival.header), arrival.header_len});
		if (notification) out.push_back(std::move(*notification));
	} catch (const Error &error) {
		report(std::string("dropped a malformed notification: ") + error.what());
	}
	if (!decoder.in_progress()) unfinished_.erase(arrival.endpoint.id);
	weft_message_close(arrival.message);
}

} // namespace weft_nixl
