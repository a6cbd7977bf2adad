"""A folder of images for each class, to SequenceFiles."""

from shardmill.core.manifest import Manifest
from shardmill.options.seqfile_pack import SeqfilePackOptions
from shardmill.stages.run import Run
from shardmill.stages.seqfile_pack import list_images, pack_files, publish_images
from shardmill.tasks.job_flow import job_flow


@job_flow(SeqfilePackOptions)
def seqfile_pack(run: Run, options: SeqfilePackOptions) -> Manifest:
    """List and shuffle the images, write each file whose images have changed, and publish."""
    tree = list_images(run, options)
    written = pack_files(run, tree, options)
    return publish_images(run, options.folder, tree, written)
