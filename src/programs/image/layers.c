/* One process inflates while another hashes and writes, so a layer keeps two cores busy. */
#include "programs/image/layers.h"

#include "base/text.h"

/* Real layers grow 2 to 5 times. A bomb grows a thousandfold. */
#define FREE_ALLOWANCE (256 * MIB)
enum {
	GREATEST_GROWTH = 100,
	CHUNK = 256 << 10,
	PIPE_SIZE = 1 << 20
};

const char *layer_type_of(int file, struct error *err)
{
	char start[8] = "";
	if (pread(file, start, sizeof start - 1, 0) < 0)
		return fail_null_errno(err, "cannot read it");
	if (text_starts(start, "\x1f\x8b"))
		return LAYER_TYPE "+gzip";
	if (text_starts(start, "\x28\xb5\x2f\xfd") ||
	    ((start[0] & 0xf0) == 0x50 && text_starts(start + 1, "\x2a\x4d\x18")))
		return LAYER_TYPE "+zstd";
	if (!text_starts(start, "\xfd"
				"7zXZ") &&
	    !(text_starts(start, "BZh") && text_starts(start + 4, "1AY")))
		return LAYER_TYPE;
	return fail_null(err, "only gzip and zstd are understood; decompress it first, as in "
			      "`xz -dc FILE | cordon image import -`");
}

struct source {
	struct report *report;
	struct hash hash;
	uint64_t most;
	char chunk[CHUNK];
};

static ssize_t read_source(struct archive *archive, void *user, const void **block)
{
	struct source *source = user;
	ssize_t got = read(STDIN_FILENO, source->chunk, sizeof source->chunk);
	*block = source->chunk;
	if (got <= 0)
		return got;
	if (source->hash.context)
		hash_add(&source->hash, source->chunk, (size_t)got);
	source->report->is_too_big = (source->report->done += (uint64_t)got) > source->most;
	if (source->report->header_ends_by &&
	    source->report->done > source->report->header_ends_by) {
		archive_set_error(archive, EFBIG, "a header is too long");
		return -1;
	}
	return source->report->is_too_big ? -1 : got;
}

static int inflate_stream(const void *user, struct report *report, struct error *err)
{
	static struct source source;
	struct archive *archive = must_have(archive_read_new());
	struct archive_entry *entry;
	const void *block;
	size_t len;
	int64_t at;
	source = (struct source){ report, .most = UINT64_MAX };
	/* Left to guess, it would undo one compression within another, which can go on for ever. */
	if (archive_read_append_filter(archive, *(const int *)user) != ARCHIVE_OK)
		return fail(err, "this libarchive lacks its kind of compression");
	archive_read_support_format_empty(archive);
	archive_read_support_format_raw(archive);
	int status = archive_read_open(archive, &source, NULL, read_source, NULL);
	if (status == ARCHIVE_OK)
		status = archive_read_next_header(archive, &entry);
	while (status == ARCHIVE_OK &&
	       (status = archive_read_data_block(archive, &block, &len, &at)) == ARCHIVE_OK)
		if (write_all(STDOUT_FILENO, block, len) < 0)
			return 0; /* The reader has its own reason. */
	return status == ARCHIVE_EOF ? 0 : fail(err, "its compression is damaged or cut short");
}

static int unpack_stream(const void *user, struct report *report, struct error *err)
{
	static struct source source;
	const struct extraction *how = user;
	const void *block;
	struct archive *tar = must_have(archive_read_new());
	/* Headers and padding are not charged as files, but are bounded too. */
	source = (struct source){ report, hash_begin(), how->allowance + FREE_ALLOWANCE };
	archive_read_support_format_tar(tar);
	archive_read_support_format_empty(tar);
	archive_read_set_format_option(tar, "tar", "mac-ext", NULL);
	if (archive_read_open(tar, &source, NULL, read_source, NULL) != ARCHIVE_OK)
		return fail(err, "it is not a tar archive");
	if (extract(tar, how, report, err) < 0)
		return -1;
	for (ssize_t got; report->is_whole && (got = read_source(tar, &source, &block));)
		if (got < 0)
			return fail(err, "cannot read it to its end");
	report->digest = hash_end(&source.hash);
	return 0;
}

static int unpack_file(int file, struct job job, const char *doing, struct report *report,
		       struct error *err)
{
	AUTO(worker_close) struct worker inflater = { 0 };
	AUTO(worker_close) struct worker unpacker = { 0 };
	struct report inflated;
	struct stat st;
	int ends[2];
	const char *type = layer_type_of(file, err);
	if (!type)
		return -1;
	if (fstat(file, &st) < 0 || lseek(file, 0, SEEK_SET) < 0)
		return fail_errno(err, "cannot read it");
	struct progress progress = { doing, (uint64_t)st.st_size };
	job.input = file;
	if (text_equal(type, LAYER_TYPE))
		return worker_run(&job, &progress, report, err);
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail_errno(err, "cannot make a pipe");
	fcntl(job.input = ends[0], F_SETPIPE_SZ, PIPE_SIZE);
	int filter =
		text_equal(type, LAYER_TYPE "+gzip") ? ARCHIVE_FILTER_GZIP : ARCHIVE_FILTER_ZSTD;
	struct job inflating = { inflate_stream, &filter, job.root, file, ends[1], job.owners };
	int status = worker_start(&inflater, &inflating, err) < 0
			     ? -1
			     : worker_start(&unpacker, &job, err);
	close(ends[0]);
	close(ends[1]);
	if (status < 0)
		return -1;
	status = worker_finish(&unpacker, &progress, &inflater, report, err);
	/* If the stream was bad, that is why the tar looked it. */
	return worker_finish(&inflater, NULL, NULL, &inflated, err) < 0 ? -1 : status;
}

uint64_t allowance_for(uint64_t packed, uint64_t max_size)
{
	if (max_size)
		return max_size;
	return packed < (LARGEST_IMAGE - FREE_ALLOWANCE) / GREATEST_GROWTH
		       ? FREE_ALLOWANCE + GREATEST_GROWTH * packed
		       : LARGEST_IMAGE;
}

int fail_too_big(uint64_t allowance, uint64_t packed, struct error *err)
{
	return fail(err,
		    "%llu KiB unpack to more than the %llu MiB allowed, as a decompression bomb "
		    "would; if that is right, raise --max-size",
		    packed / KIB, allowance / MIB);
}

int unpack_archive_of_images(int file, int folder, uint64_t *max_size, struct error *err)
{
	struct report report = { 0 };
	struct stat st;
	if (fstat(file, &st) < 0)
		return fail_errno(err, "cannot read it");
	*max_size = allowance_for((uint64_t)st.st_size, *max_size);
	struct extraction how = { .expects_images = true, .allowance = *max_size };
	if (unpack_file(file, (struct job){ unpack_stream, &how, folder, -1, -1 },
			"reading the archive", &report, err) == 0)
		return report.is_whole;
	return report.is_too_big ? fail_too_big(how.allowance, (uint64_t)st.st_size, err) : -1;
}

int layer_unpack(int file, struct job job, const struct extraction *how, const char *doing,
		 struct digest *content, struct report *report, struct error *err)
{
	job.work = unpack_stream;
	job.user = how;
	if (unpack_file(file, job, doing, report, err) < 0)
		return -1;
	if (content->text[0] && !text_equal(content->text, report->digest.text))
		return fail(err, "its content does not match %s in the image's configuration",
			    content->text);
	return digest_parse(report->digest.text, content) ? 0 : fail(err, "it gave no digest");
}

int layers_read(struct arena *arena, const json_t *manifest, const json_t *config,
		layer_list *layers, struct error *err)
{
	const json_t *listed = json_object_get(manifest, "layers");
	const json_t *contents = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
	size_t count = json_array_size(listed);
	if (count == 0)
		return fail(err, "the image has no layers");
	if (count > MOST_LAYERS)
		return fail(err, "an image may have at most %d layers", MOST_LAYERS);
	if (json_array_size(contents) != count)
		return fail(err, "its manifest lists %zu layers, and its configuration %zu", count,
			    json_array_size(contents));
	json_each(entry, listed) {
		const json_t *size = json_object_get(entry, "size"),
			     *content = json_array_get(contents, entry_index);
		struct layer layer = { .blob.size = (uint64_t)json_integer_value(size) };
		if (!digest_parse(json_get_text(entry, "digest"), &layer.blob.digest) ||
		    !json_is_string(content) ||
		    !digest_parse(json_string_value(content), &layer.content))
			return fail(err, "layer %zu has no SHA-256 digest", entry_index + 1);
		if (!json_is_integer(size) || layer.blob.size > LARGEST_IMAGE)
			return fail(err, "layer %zu has no size of at most %s", entry_index + 1,
				    format_size(LARGEST_IMAGE).text);
		vec_push(arena, layers, layer);
	}
	return 0;
}
