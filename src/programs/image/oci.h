/* Reads images from a folder of blobs: an OCI layout, or what skopeo's `dir:` writes. */
#pragma once

#include "programs/image/draft.h"

#if defined(__x86_64__)
#define OCI_ARCHITECTURE "amd64"
#elif defined(__aarch64__)
#define OCI_ARCHITECTURE "arm64"
#elif defined(__riscv) && __riscv_xlen == 64
#define OCI_ARCHITECTURE "riscv64"
#elif defined(__powerpc64__)
#define OCI_ARCHITECTURE "ppc64le"
#elif defined(__s390x__)
#define OCI_ARCHITECTURE "s390x"
#elif defined(__i386__)
#define OCI_ARCHITECTURE "386"
#elif defined(__arm__)
#define OCI_ARCHITECTURE "arm"
#else
#error "OCI has no known name for this architecture"
#endif

#define REF_NAME "org.opencontainers.image.ref.name"
#define SUBJECT_NOTE "io.containerd.manifest.subject"

struct oci_source {
	int dir;
	bool is_scratch; /* it lies in the draft's scratch folder */
};

/* The path of a blob below the source. */
const char *oci_blob_path(struct arena *arena, const struct oci_source *source,
			  const struct digest *digest);
/* A small blob, checked against its digest, as JSON. With bytes, those are kept too. */
json_t *oci_load(const struct oci_source *source, const char *named, struct buf *bytes,
		 struct error *err);
int oci_check_platform(const json_t *config, struct error *err);
/* Verifies and unpacks the image with this manifest, or this machine's in this index. */
int oci_take_image(struct draft *draft, const struct oci_source *source, const char *digest,
		   struct error *err);
/* The same for the image that index.json names, with its signatures. tag may be NULL. */
int oci_take_layout(struct draft *draft, const struct oci_source *source, const char *tag,
		    struct error *err);

/* oci_index.c */
/* Gives the document with that name, and its bytes. err->code is ENOENT for one that is absent. */
typedef json_t *document_loader(const void *from, const char *name, struct buf *bytes,
				struct error *err);
/* This machine's manifest at or below that name. The indexes on the way go into the draft. */
json_t *oci_find_manifest(struct draft *draft, document_loader *load, const void *from,
			  const char *name, struct buf *bytes, struct error *err);
/* 0 unless a descriptor's platform is one that this machine runs; else amd64's level, or 1. */
int oci_level(const json_t *descriptor);
/* Whether it describes a signature, an attestation or the like. */
bool oci_is_attachment(const json_t *descriptor);

/* docker_archive.c: the same for a folder with the manifest.json of `docker save`. */
int docker_take_archive(struct draft *draft, const struct oci_source *source, const char *tag,
			struct error *err);
