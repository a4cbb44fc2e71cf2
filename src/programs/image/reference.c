#include "programs/image/reference.h"

#include "base/text.h"
#include "programs/image/draft.h"

enum {
	LONGEST_NAME = 255
};

static bool names_a_transport(const char *word)
{
	static const char *const transports[] = { "atomic:",        "containers-storage:",
						  "dir:",           "docker-archive:",
						  "docker-daemon:", "oci:",
						  "oci-archive:",   "ostree:",
						  "sif:",           "tarball:" };
	return array_any(transport, transports, text_starts(word, *transport));
}

int reference_parse(struct arena *arena, const char *word, struct reference *reference,
		    struct error *err)
{
	char *name = arena_strdup(
		arena,
		word + (text_starts(word, REGISTRY_TRANSPORT) ? strlen(REGISTRY_TRANSPORT) : 0));
	char *pinned = strchr(name, '@');
	if (names_a_transport(word) || strstr(name, ":/"))
		return fail(err,
			    "only a registry's images are pulled, as HOST/NAME:TAG; for a file or "
			    "a folder use `cordon image import`");
	if (pinned) {
		*pinned++ = '\0';
		if (!digest_parse(pinned, &reference->pinned))
			return fail(err, "what follows @ is not a whole SHA-256 digest");
	}
	if (!is_image_name(name) || !strchr(ALPHANUMERIC, name[0]) || strlen(name) > LONGEST_NAME ||
	    text_ends(name, ":"))
		return fail(err, "a reference is HOST/NAME:TAG or HOST/NAME@sha256:HEX");
	char *colon = strrchr(name, ':');
	reference->tag = "latest";
	if (colon && !strchr(colon, '/')) {
		*colon = '\0';
		reference->tag = colon + 1;
	}
	reference->repository = name;
	return 0;
}
