/* A Video4Linux camera at /dev/video77, for LD_PRELOAD. It answers ioctl calls as a driver does, below OpenCV.
 *
 * CAMERA_FOLDER holds modes.txt, with a line "FOURCC WIDTH HEIGHT BYTES_PER_ROW" for each mode (and _ for a space),
 * and for the mode on line N a file N.raw with one frame. An optional file named "missing", "forbidden", "busy" or
 * "metadata" gives the camera that fault for as long as it exists.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/videodev2.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BUFFERS = 4, BUFFER_BYTES = 1 << 20 };

static struct mode { unsigned fourcc, width, height, row_bytes; } modes[16];
static unsigned mode_count, current, dequeued;
static struct stat device; /* The device is a file in memory, on which select() and mmap() work as they are. */

static int fail(int number) { errno = number; return -1; }

static FILE *open_file(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("CAMERA_FOLDER"), name);
    return fopen(path, "rb");
}

static int has_fault(const char *name) {
    FILE *file = open_file(name);
    return file && !fclose(file);
}

static int open_camera(void) {
    if (has_fault("missing")) return fail(ENOENT);
    if (has_fault("forbidden")) return fail(EACCES);
    FILE *list = open_file("modes.txt");
    char code[5];
    for (struct mode *m = modes; fscanf(list, "%4s %u %u %u", code, &m->width, &m->height, &m->row_bytes) == 4; m++) {
        m->fourcc = v4l2_fourcc(code[0], code[1], code[2], code[3] == '_' ? ' ' : code[3]);
        mode_count = m - modes + 1;
    }
    fclose(list);
    int descriptor = memfd_create("camera", 0);
    if (ftruncate(descriptor, BUFFERS * BUFFER_BYTES)) abort();
    fstat(descriptor, &device);
    return descriptor;
}

/* A driver never refuses a format. It answers with the nearest one that it has. */
static unsigned nearest_mode(const struct v4l2_pix_format *wanted) {
    unsigned best = 0, least = -1;
    for (unsigned i = 0; i < mode_count; i++) {
        unsigned distance = abs((int)(modes[i].width - wanted->width)) + abs((int)(modes[i].height - wanted->height));
        if (modes[i].fourcc != wanted->pixelformat) distance += modes[i].fourcc == modes[0].fourcc ? 1 << 20 : 1 << 24;
        if (distance < least) best = i, least = distance;
    }
    return best;
}

static int describe_format(struct v4l2_format *format, const struct mode *m) {
    format->fmt.pix = (struct v4l2_pix_format){
        m->width, m->height, m->fourcc, V4L2_FIELD_NONE, m->row_bytes, m->row_bytes * m->height};
    return 0;
}

static int describe_buffer(struct v4l2_buffer *buffer) {
    buffer->m.offset = buffer->index * BUFFER_BYTES;
    buffer->length = buffer->bytesused = modes[current].row_bytes * modes[current].height;
    return 0;
}

static int dequeue(int descriptor, struct v4l2_buffer *buffer) {
    static char pixels[BUFFER_BYTES];
    char name[16];
    if (has_fault("missing")) return fail(ENODEV);
    usleep(20000);
    buffer->index = dequeued++ % BUFFERS;
    describe_buffer(buffer);
    snprintf(name, sizeof name, "%u.raw", current);
    FILE *file = open_file(name);
    size_t length = fread(pixels, 1, sizeof pixels, file);
    fclose(file);
    return pwrite(descriptor, pixels, length, buffer->m.offset) < 0 ? -1 : 0;
}

static int list_format(struct v4l2_fmtdesc *entry) {
    for (unsigned i = 0, seen = 0; i < mode_count; i++)
        if ((!i || modes[i].fourcc != modes[i - 1].fourcc) && seen++ == entry->index) {
            entry->pixelformat = modes[i].fourcc;
            return 0;
        }
    return fail(EINVAL);
}

static int list_size(struct v4l2_frmsizeenum *entry) {
    for (unsigned i = 0, seen = 0; i < mode_count; i++)
        if (modes[i].fourcc == entry->pixel_format && seen++ == entry->index) {
            entry->type = V4L2_FRMSIZE_TYPE_DISCRETE;
            entry->discrete = (struct v4l2_frmsize_discrete){modes[i].width, modes[i].height};
            return 0;
        }
    return fail(EINVAL);
}

static int answer(int descriptor, unsigned request, void *argument) {
    struct v4l2_capability *capability = argument;
    struct v4l2_format *format = argument;
    struct v4l2_requestbuffers *buffers = argument;
    struct v4l2_streamparm *parameters = argument;
    if (request == VIDIOC_QUERYCAP) {
        /* Each node of a USB camera reports the whole device's capabilities beside its own. */
        unsigned own = has_fault("metadata") ? V4L2_CAP_META_CAPTURE : V4L2_CAP_VIDEO_CAPTURE;
        capability->device_caps = own | V4L2_CAP_STREAMING;
        capability->capabilities = V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_META_CAPTURE | V4L2_CAP_STREAMING | V4L2_CAP_DEVICE_CAPS;
        return 0;
    }
    if (has_fault("metadata")) return fail(EINVAL);
    if (has_fault("busy") && (request == VIDIOC_S_FMT || request == VIDIOC_REQBUFS)) return fail(EBUSY);
    switch (request) {
    case VIDIOC_ENUM_FMT: return list_format(argument);
    case VIDIOC_ENUM_FRAMESIZES: return list_size(argument);
    case VIDIOC_TRY_FMT: return describe_format(format, &modes[nearest_mode(&format->fmt.pix)]);
    case VIDIOC_S_FMT: return describe_format(format, &modes[current = nearest_mode(&format->fmt.pix)]);
    case VIDIOC_G_FMT: return describe_format(format, &modes[current]);
    case VIDIOC_S_PARM:
    case VIDIOC_G_PARM: parameters->parm.capture.timeperframe = (struct v4l2_fract){1, 9}; return 0;
    case VIDIOC_REQBUFS: buffers->count = buffers->count ? BUFFERS : 0; return 0;
    case VIDIOC_QUERYBUF: return describe_buffer(argument);
    case VIDIOC_DQBUF: return dequeue(descriptor, argument);
    case VIDIOC_QBUF:
    case VIDIOC_STREAMON:
    case VIDIOC_STREAMOFF: return 0;
    default: return fail(ENOTTY);
    }
}

int ioctl(int descriptor, unsigned long request, ...) {
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    struct stat file;
    if (mode_count && !fstat(descriptor, &file) && file.st_dev == device.st_dev && file.st_ino == device.st_ino)
        return answer(descriptor, request, argument);
    return syscall(SYS_ioctl, descriptor, request, argument);
}

int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int permissions = va_arg(rest, int);
    va_end(rest);
    return strcmp(path, "/dev/video77") ? syscall(SYS_openat, AT_FDCWD, path, flags, permissions) : open_camera();
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
