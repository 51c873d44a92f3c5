// Tests agent.h across processes, on the transport of WEFT_TRANSPORTS and whichever libcuda.so.1 the loader finds.
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <numeric>
#include <random>
#include <thread>

#include "agent.h"

using namespace weft_nixl;
using namespace std::chrono_literals;

#define CHECK(condition) ((condition) ? void() : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), abort()))
#define THROWS(wanted, text, statement) CHECK(throws(Error::wanted, text, [&] { statement; }))

namespace {

constexpr size_t region_count = 3, region_size = 4 << 20, total = region_count * region_size, slot = 32 << 10;
const Parameters on_loopback = {{"listen", "127.0.0.1:0"}};
std::mt19937_64 dice(getenv("WEFTTEST_SEED") ? atoi(getenv("WEFTTEST_SEED")) : 1);

bool throws(Error::Kind kind, const char *text, const std::function<void()> &work) {
	try {
		work();
	} catch (const Error &error) {
		if (error.kind == kind && strstr(error.what(), text)) return true;
		fprintf(stderr, "got kind %d: %s\n", error.kind, error.what());
	}
	return false;
}

void until(const std::function<bool()> &condition) {
	const auto deadline = std::chrono::steady_clock::now() + 20s;
	for (; !condition(); std::this_thread::yield()) CHECK(std::chrono::steady_clock::now() < deadline);
}

void finish(Transfer &transfer) {
	until([&] { return transfer.test(); });
}

void run(Transfer &transfer, std::optional<std::string_view> notification = std::nullopt) {
	transfer.post(notification);
	finish(transfer);
}

std::string random_bytes(size_t count) {
	std::vector<uint64_t> words(count / 8 + 1);
	std::generate(words.begin(), words.end(), std::ref(dice));
	return {reinterpret_cast<char *>(words.data()), count};
}

// The memory is shared with children only so that the test can look at theirs.
char *random_memory() {
	void *memory = mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(memory != MAP_FAILED);
	return static_cast<char *>(memcpy(memory, random_bytes(total).data(), total));
}

Extent part_of(const char *memory, size_t i) { return {reinterpret_cast<uintptr_t>(memory) + i * region_size, region_size}; }

using Regions = std::vector<std::shared_ptr<const Region>>;

Regions expose(Agent &agent, const char *memory) {
	Regions regions;
	for (size_t i = 0; i < region_count; i++) regions.push_back(agent.expose(part_of(memory, i), false));
	return regions;
}

// The memory belongs to a worker that lasts as long as the process.
Extent gpu_memory() {
	weft_worker worker;
	weft_region region;
	weft_region_info info;
	checked(weft_worker_create(nullptr, &worker));
	checked(weft_alloc_cuda(worker, 0, region_size, 0, &region));
	checked(weft_region_describe(region, &info));
	return {reinterpret_cast<uintptr_t>(info.data), info.len};
}

std::vector<Notification> take(Agent &agent, size_t count) {
	std::vector<Notification> got;
	until([&] {
		agent.take_notifications(got);
		return got.size() >= count;
	});
	return got;
}

// An agent in another process, which does nothing unless it is told to. All are forked before the first worker.
class Child {
public:
	Child() : memory(random_memory()) {
		int down[2], up[2];
		CHECK(pipe(down) == 0 && pipe(up) == 0 && (pid_ = fork()) >= 0);
		in_ = fdopen(pid_ ? up[0] : down[0], "r");
		out_ = fdopen(pid_ ? down[1] : up[1], "w");
		close(pid_ ? up[1] : down[1]);
		if (pid_ != 0) return;
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		serve();
		_exit(0);
	}

	void put(std::string_view text) {
		const size_t size = text.size();
		CHECK(fwrite(&size, sizeof size, 1, out_) == 1 && fwrite(text.data(), 1, size, out_) == size && fflush(out_) == 0);
	}

	std::string get() {
		size_t size;
		CHECK(fread(&size, sizeof size, 1, in_) == 1);
		std::string text(size, 0);
		CHECK(fread(text.data(), 1, size, in_) == size);
		return text;
	}

	std::string ask(std::string_view order) {
		put(order);
		return get();
	}

	void freeze() { CHECK(kill(pid_, SIGSTOP) == 0 && waitpid(pid_, nullptr, WUNTRACED) == pid_); }
	void thaw() { CHECK(kill(pid_, SIGCONT) == 0); }
	void end(int signal) { CHECK(kill(pid_, signal) == 0 && waitpid(pid_, nullptr, 0) == pid_); }

	char *const memory;

private:
	void serve() {
		Agent agent("child", on_loopback);
		Regions regions = expose(agent, memory);
		std::deque<Notification> unread;
		for (std::string order; (order = get()) != "quit";) {
			if (order == "info") {
				put(agent.connection_info());
			} else if (order == "keys") {
				for (const auto &region : regions) put(region->sign_key);
			} else if (order == "notification") {
				for (auto &n : take(agent, unread.empty())) unread.push_back(std::move(n));
				put(unread.front().first + ":" + unread.front().second);
				unread.pop_front();
			} else if (order == "gpu") {
				regions = {agent.expose(gpu_memory(), true)};
				put(std::to_string(regions[0]->extent.base));
				put(regions[0]->sign_key);
			} else {
				regions = order == "register" ? expose(agent, memory) : Regions();
				put("done");
			}
		}
	}

	pid_t pid_;
	FILE *in_, *out_;
};

// An agent in this process that has loaded a child's metadata.
struct Initiator {
	explicit Initiator(Child &child, const Parameters &parameters = on_loopback) : agent("me", parameters) { load(child); }

	void load(Child &child) {
		agent.add_peer("child", child.ask("info"));
		child.put("keys");
		remotes.clear();
		for (size_t i = 0; i < region_count; i++) remotes.push_back(agent.reach("child", part_of(child.memory, i), keys[i] = child.get()));
	}

	void add(Transfer &transfer, size_t here, size_t there, size_t len) {
		const Region &local = *regions[here / region_size];
		const auto &remote = remotes[there / region_size];
		transfer.add(local, local.extent.base + here % region_size, remote, remote->extent.base + there % region_size, len);
	}

	std::shared_ptr<Transfer> whole(Direction direction, size_t count = region_count) {
		auto transfer = agent.transfer(direction, "child");
		for (size_t i = 0; i < count; i++) add(*transfer, i * region_size, i * region_size, region_size);
		return transfer;
	}

	Agent agent;
	char *const memory = random_memory();
	Regions regions = expose(agent, memory);
	std::string keys[region_count];
	std::vector<std::shared_ptr<Remote>> remotes;
};

// Threads post random lists both ways, twice each, and then every byte of both sides is checked.
void exchange(Initiator &me, Child &child) {
	std::string mine(me.memory, total), theirs(child.memory, total);
	std::vector<size_t> here(total / slot), there(total / slot);
	for (auto *slots : {&here, &there}) {
		std::iota(slots->begin(), slots->end(), 0);
		std::shuffle(slots->begin(), slots->end(), dice);
	}
	std::vector<std::string> sent, got;
	std::vector<std::jthread> threads;
	for (size_t next = 0, count = 1; next + count <= here.size(); count *= 2) {
		const bool writes = dice() % 2;
		const auto transfer = me.agent.transfer(writes ? Direction::write : Direction::read, "child");
		for (size_t i = 0; i < count; i++, next++) {
			const size_t len = dice() % (slot >> dice() % 16), a = here[next] * slot + dice() % (slot - len), b = there[next] * slot + dice() % (slot - len);
			me.add(*transfer, a, b, len);
			writes ? theirs.replace(b, len, mine, a, len) : mine.replace(a, len, theirs, b, len);
		}
		const std::string text = random_bytes(dice() % (100000 >> dice() % 16));
		sent.insert(sent.end(), 2, "me:" + text);
		threads.emplace_back([transfer, text] {
			run(*transfer, text);
			run(*transfer, text);
		});
	}
	threads.clear();
	CHECK(mine == std::string_view(me.memory, total) && theirs == std::string_view(child.memory, total));
	while (got.size() < sent.size()) got.push_back(child.ask("notification"));
	CHECK(std::is_permutation(sent.begin(), sent.end(), got.begin()));
}

void test_lists(Child &child) {
	Initiator me(child);
	for (int i = 0; i < 3; i++) exchange(me, child);

	// One list needs no test to send its notification, and an empty transfer has one too.
	const auto one = me.whole(Direction::write, 1);
	one->post("untested");
	CHECK(child.ask("notification") == "me:untested" && memcmp(me.memory, child.memory, region_size) == 0);
	finish(*one);
	run(*me.whole(Direction::read, 0), "");
	CHECK(child.ask("notification") == "me:");

	const auto longest = me.agent.transfer(Direction::read, "child");
	constexpr size_t count = (1 << 20) + 5;
	for (size_t i = 0; i < count; i++) me.add(*longest, region_size + i, region_size + 2 * i, 1);
	run(*longest);
	for (size_t i = 0; i < count; i++) CHECK(me.memory[region_size + i] == child.memory[region_size + 2 * i]);
	THROWS(invalid, "outside", me.add(*longest, 1, 0, region_size));
}

void test_notifications(Child &child) {
	std::vector<std::string> texts;
	for (const size_t size : {0, 1, 4088, 4089, 4090, 8184, 8185, 3 << 20, 7}) texts.push_back(random_bytes(size));
	{
		// They outlast their sender, which has not even connected when it sends them.
		Agent agent("me", on_loopback);
		agent.add_peer("child", child.ask("info"));
		for (const auto &text : texts) agent.notify("child", text);
		agent.remove_peer("child");
		THROWS(missing, "not been loaded", agent.notify("child", ""));
	}
	for (const auto &text : texts) CHECK(child.ask("notification") == "me:" + text);

	// This is more than a receiver holds unread.
	Initiator me(child);
	const std::string huge = random_bytes(80 << 20);
	run(*me.whole(Direction::read), huge);
	me.agent.notify("child", "after");
	CHECK(child.ask("notification") == "me:" + huge && child.ask("notification") == "me:after");
}

void test_decoder() {
	for (int i = 0; i < 3000; i++) {
		const Notification sent = {random_bytes(dice() % (6000 >> dice() % 12)), random_bytes(dice() % (20000 >> dice() % 14))};
		Decoder exact, damaged;
		std::optional<Notification> got;
		for (std::string header : encode(sent.first, sent.second)) {
			CHECK(!got && header.size() <= 4096);
			got = exact.add(header);
			CHECK(exact.add(encode("a", "b")[0]) == Notification("a", "b"));
			header[dice() % 5 % header.size()] = "WFML\0\xff"[dice() % 6];
			header.resize(dice() % 4 ? header.size() : dice() % 8);
			try {
				damaged.add(header);
			} catch (const Error &error) {
				CHECK(error.kind == Error::failed);
			}
		}
		CHECK(got == sent && !exact.in_progress());
	}
}

void test_cancelling(Child &child) {
	Initiator me(child);
	const auto transfer = me.whole(Direction::read);
	run(*transfer);
	child.freeze();
	CHECK(!transfer->post("cancelled"));
	THROWS(invalid, "under way", transfer->post());
	transfer->cancel();
	memset(me.memory, 7, total);

	// This one is cancelled while it waits for its connection.
	Agent other("other", on_loopback);
	child.thaw();
	const std::string info = child.ask("info");
	child.freeze();
	other.add_peer("child", info);
	const auto region = other.expose(part_of(me.memory, 0), false);
	const auto remote = other.reach("child", me.remotes[0]->extent, me.keys[0]);
	const auto waiting = other.transfer(Direction::read, "child");
	waiting->add(*region, region->extent.base, remote, remote->extent.base, region_size);
	CHECK(!waiting->post("cancelled") && !waiting->test());
	waiting->cancel();
	other.notify("child", "next");
	child.thaw();
	CHECK(child.ask("notification") == "other:next");
	run(*me.whole(Direction::read, 0), "next");
	CHECK(child.ask("notification") == "me:next" && std::count(me.memory, me.memory + total, 7) == total);
	exchange(me, child);
}

void test_metadata(Child &child) {
	Initiator me(child);
	const auto old = me.whole(Direction::write);
	run(*old);
	me.agent.remove_peer("child");
	THROWS(missing, "not been loaded", me.whole(Direction::write));
	THROWS(lost, "child", run(*old));
	me.load(child);
	exchange(me, child);

	child.ask("deregister");
	const std::string before(child.memory, total);
	THROWS(missing, "no longer registered", run(*me.whole(Direction::write), "never"));
	CHECK(before == std::string_view(child.memory, total));
	child.ask("register");
	exchange(me, child);
	child.ask("deregister");
	child.ask("register");
	exchange(me, child);

	std::string info = child.ask("info");
	THROWS(invalid, "\"a\\x0ab\" is damaged", me.agent.add_peer("a\nb", info.substr(0, 20)));
	info[20] ^= 1; // This byte is in the secret.
	me.agent.add_peer("stranger", info);
	THROWS(lost, "authentication", until([&] {
		me.agent.check_peer("stranger");
		return false;
	}));
}

void test_registry() {
	Agent agent("me", on_loopback);
	std::vector<char> memory(Registry::max_vacant + 2);
	const auto key_at = [&](size_t i) { return agent.expose({reinterpret_cast<uintptr_t>(&memory[i]), 1}, false)->sign_key; };
	const auto kept = agent.expose({reinterpret_cast<uintptr_t>(&memory[0]), 1}, false);
	const std::string first = key_at(1);
	CHECK(key_at(0) == kept->sign_key && key_at(1) == first);
	for (size_t i = 2; i < memory.size(); i++) key_at(i);
	CHECK(key_at(0) == kept->sign_key && key_at(1) != first);
	CHECK(agent.expose({reinterpret_cast<uintptr_t>(&memory[0]), 0}, false));
	THROWS(invalid, "NULL", agent.expose({0, 1}, false));
}

void test_parameters() {
	Parameters all = Agent::parameters();
	all["listen"] = "127.0.0.1:0";
	all["num_workers"] = "4";
	Agent agent("me", all);
	THROWS(invalid, "\"transport\" is not a setting", Agent("me", {{"transport", "tcp"}}));
	THROWS(failed, "\"30\" is not a duration", Agent("me", {{"peer_timeout", "30"}}));
	THROWS(invalid, "\"secret\" is not a setting", Agent("me", {{"secret", "sesame"}}));
}

// The bytes go through each pairing of host and GPU memory, in this agent and in the child.
void test_local_and_gpu(Child &child) {
	Initiator me(child);
	const uintptr_t far_base = std::stoull(child.ask("gpu"));
	const auto far = me.agent.reach("child", {far_base, region_size}, child.get());
	const auto near = me.agent.expose(gpu_memory(), true), second = me.agent.expose(gpu_memory(), true);
	const auto swap_halves = [&](Direction direction, const Region &local, const char *peer, const std::shared_ptr<Remote> &remote) {
		const auto transfer = me.agent.transfer(direction, peer);
		constexpr size_t half = region_size / 2;
		transfer->add(local, local.extent.base, remote, remote->extent.base + half, half);
		transfer->add(local, local.extent.base + half, remote, remote->extent.base, half);
		run(*transfer, peer);
	};
	swap_halves(Direction::write, *me.regions[0], "child", far);
	swap_halves(Direction::read, *near, "child", far);
	swap_halves(Direction::write, *near, "me", me.agent.reach(*second));
	swap_halves(Direction::read, *me.regions[1], "me", me.agent.reach(*second));
	CHECK(memcmp(me.memory, me.memory + region_size, region_size) == 0);
	swap_halves(Direction::write, *me.regions[1], "me", me.agent.reach(*me.regions[2]));
	memset(me.memory + region_size, 0, region_size);
	swap_halves(Direction::read, *me.regions[1], "me", me.agent.reach(*me.regions[2]));
	CHECK(memcmp(me.memory, me.memory + region_size, region_size) == 0);
	CHECK(take(me.agent, 4) == std::vector<Notification>(4, {"me", "me"}));
}

void test_lost_peers(Child &killed, Child &silent, Child &ending) {
	Initiator me(killed, {{"listen", "127.0.0.1:0"}, {"peer_timeout", "2s"}});
	const std::string stale = killed.ask("info");
	auto transfer = me.whole(Direction::write);
	run(*transfer);
	killed.freeze();
	CHECK(!transfer->post("never"));
	killed.end(SIGKILL);
	THROWS(lost, "child", finish(*transfer));
	THROWS(lost, "child", me.agent.notify("child", ""));
	me.agent.add_peer("child", stale);
	THROWS(lost, "dial", until([&] {
		me.agent.check_peer("child");
		return false;
	}));

	me.load(silent);
	exchange(me, silent);
	silent.freeze();
	THROWS(lost, "child", run(*me.whole(Direction::read)));
	silent.end(SIGKILL);

	me.load(ending);
	exchange(me, ending);
	ending.put("quit");
	ending.end(0);
	THROWS(lost, "child", run(*me.whole(Direction::read)));
}

} // namespace

int main() {
	Child child, killed, silent, ending;
	test_decoder();
	test_parameters();
	test_registry();
	test_lists(child);
	test_notifications(child);
	test_cancelling(child);
	test_metadata(child);
	test_local_and_gpu(child);
	test_lost_peers(killed, silent, ending);
	child.end(SIGKILL);
	puts("passed");
}
