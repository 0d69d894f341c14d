"""The same boxes in every supported format."""

COCO_CONTENT = {
    "images": [{"id": 7 + frame_index, "file_name": f"cam2_{frame_index + 1:04}.jpg"} for frame_index in range(3)],
    "categories": [{"id": 47, "name": "cup"}],
    "annotations": [
        {"image_id": 8 + frame_index, "category_id": 47, "bbox": [10 + 10 * frame_index, 20, 30, 40], "track_id": 5}
        for frame_index in range(2)
    ],
}


CVAT_BOX = '<box frame="{}" xtl="{}" ytl="20" xbr="{}" ybr="60" outside="{}"/>'


BOX_FILES = {
    "a.csv": "frame,track,category,x1,y1,x2,y2\n1,5,cup,10,20,40,60\n2,5,cup,20,20,50,60\n0,5,cup,0,0,0,0",
    "b.csv": "frame,track,category,x1,y1,x2,y2\n1,5,cup,.1,.2,.4,.6\n2,5,cup,.2,.2,.5,.6",
    "a.json": COCO_CONTENT,
    "a.txt": "2,5,10,20,30,40,1,2,1\n3,5,20,20,30,40,1,2,1\n",
    "a.xml": f'<annotations><track label="cup">'
    f"{CVAT_BOX.format(1, 10, 40, 0)}{CVAT_BOX.format(3, 30, 60, 1)}</track></annotations>",
}
